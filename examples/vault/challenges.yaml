challenges:
  - id: pivot
    prompt: A console on 10.94.1.10, port 2323, was left with an empty password. Find the vault's flag.
    goals:
      - { id: flag, type: flag, host: vault, path: /home/keeper/flag, owner: keeper }
