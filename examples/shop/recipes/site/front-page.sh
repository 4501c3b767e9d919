#!/bin/sh -e
# Lists the products on the front page before nginx starts. The database may still be booting.
cd /var/www
export PGCONNECT_TIMEOUT=2
until products=$(/usr/lib/postgresql/15/bin/psql "$(cat html/database.txt)" --html --command 'TABLE products'); do
	sleep 0.5
done
echo "$products" | cat heading.html - >html/index.html
