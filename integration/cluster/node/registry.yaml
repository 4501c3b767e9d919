version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: "10.88.0.1:5000", tls: {certificate: ca.crt, key: key.pem}}
