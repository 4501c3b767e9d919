name: database
version: "1"
entrypoint: run.sh
inputs:
  clients: { description: The subnet that may connect. }
