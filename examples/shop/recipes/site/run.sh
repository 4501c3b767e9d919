#!/bin/sh -e
"$IR_EXEC" -- sh -ec 'apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends nginx postgresql-client'
echo "<h1>$title</h1>" | "$IR_EXEC" -- tee /var/www/heading.html
# The mistake that an intruder is meant to find.
echo "postgresql://shop@$database/shop?sslmode=disable" | "$IR_EXEC" -- tee /var/www/html/database.txt
"$IR_PUSH" front-page.sh /usr/local/bin/front-page --mode 755
printf '[Service]\nExecStartPre=/usr/local/bin/front-page\nTimeoutStartSec=10min\n' |
	"$IR_EXEC" -- sh -ec 'mkdir /etc/systemd/system/nginx.service.d; cat >/etc/systemd/system/nginx.service.d/front-page.conf'
