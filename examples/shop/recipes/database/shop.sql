CREATE ROLE shop LOGIN;
CREATE DATABASE shop OWNER shop;
\connect shop
SET ROLE shop;
CREATE TABLE products (name text PRIMARY KEY, cents integer NOT NULL);
INSERT INTO products VALUES ('kettle', 2400), ('teapot', 1800);
