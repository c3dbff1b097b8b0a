CREATE TABLE IF NOT EXISTS roasters (name text PRIMARY KEY, location text);
CREATE TABLE IF NOT EXISTS coffees (name text, price numeric, description text, origin text);
DELETE FROM coffees;
DELETE FROM roasters;

CREATE TABLE IF NOT EXISTS coffee_import (
    name text, roaster text, roast text, loc_country text, origin text,
    price numeric, rating integer, review_date text, description text
);

CREATE OR REPLACE FUNCTION import_coffee() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO roasters SELECT NEW.roaster, NEW.loc_country
        WHERE NOT EXISTS (SELECT FROM roasters WHERE name = NEW.roaster);
    INSERT INTO coffees VALUES (NEW.name, NEW.price, NEW.description, NEW.origin);
    RETURN NULL;  -- the import table itself stays empty
END $$;

CREATE OR REPLACE TRIGGER import_coffee BEFORE INSERT ON coffee_import
    FOR EACH ROW EXECUTE FUNCTION import_coffee();
