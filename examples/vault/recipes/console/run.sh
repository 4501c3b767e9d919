#!/bin/sh -e
"$IR_EXEC" -- useradd --create-home "$account"
echo "$note" | "$IR_EXEC" --user "$account" -- tee "/home/$account/note"
"$IR_EXEC" -- tee /usr/local/bin/console <<END
import socket, subprocess
server = socket.create_server(("", 2323))
shell = 'echo Password:; read -r given; [ "\$given" = "$password" ] && exec sh'
while True:
    with server.accept()[0] as peer:
        subprocess.Popen(shell, shell=True, stdin=peer, stdout=peer, stderr=peer)
END
"$IR_EXEC" -- tee /etc/systemd/system/console.service <<END
[Service]
User=$account
WorkingDirectory=~
ExecStart=python3 /usr/local/bin/console
[Install]
WantedBy=multi-user.target
END
"$IR_EXEC" -- systemctl enable --no-reload console
