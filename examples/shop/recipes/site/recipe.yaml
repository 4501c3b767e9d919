name: site
version: "1"
entrypoint: run.sh
inputs:
  database: { description: The database's address. }
  title: { description: The front page's title., default: Shop }
