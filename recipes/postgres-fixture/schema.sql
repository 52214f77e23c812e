CREATE TABLE accounts (
    name text PRIMARY KEY,
    balance integer NOT NULL CHECK (balance >= 0)
);

INSERT INTO accounts VALUES ('savings', 100), ('spending', 20);
