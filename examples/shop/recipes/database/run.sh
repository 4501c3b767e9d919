#!/bin/sh -e
"$IR_EXEC" -- sh -ec 'apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql'
echo "listen_addresses = '*'" | "$IR_EXEC" -- tee /etc/postgresql/15/main/conf.d/listen.conf
echo "host shop shop $clients trust" | "$IR_EXEC" -- tee -a /etc/postgresql/15/main/pg_hba.conf
"$IR_EXEC" -- systemctl start postgresql
"$IR_EXEC" --user postgres -- psql -v ON_ERROR_STOP=1 <shop.sql
