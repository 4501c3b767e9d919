entrypoint: run.sh
inputs:
  account: { description: Whose shell the console gives. }
  password: { description: What the first line must be., default: "" }
  note: { description: Left in the account's home., default: "" }
