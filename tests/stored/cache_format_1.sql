PRAGMA application_id = 1886085992;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE codes (stages blob, code blob, primary key (stages, code)) without rowid;
CREATE TABLE results (key blob primary key, stored_at real not null, result blob not null);
INSERT INTO "results" VALUES(X'DB652F218F7EB25B0AA13A8BA03B6877031E3FA9',1.7988643149884352684e+09,X'80059522000000000000008C07646563696D616C948C07446563696D616C9493948C04342E373094859452942E');
CREATE TABLE scripts (name text, number integer, path text, primary key (name, number));
COMMIT;
