CREATE TABLE gatewright.entries (
    kind smallint NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (kind, key)
);
-- Values arrive compressed.
ALTER TABLE gatewright.entries ALTER value SET STORAGE EXTERNAL;

-- What other replicas must hear of, numbered without gaps in the order of its commits.
CREATE TABLE gatewright.journal (
    seq bigint PRIMARY KEY,
    origin bigint NOT NULL,
    commit_id bigint NOT NULL UNIQUE,
    written timestamptz NOT NULL DEFAULT now(),
    kinds smallint[] NOT NULL,
    keys bytea[] NOT NULL,
    contents bytea[] NOT NULL
);
CREATE TABLE gatewright.journal_head (seq bigint NOT NULL);
INSERT INTO gatewright.journal_head VALUES (0);

CREATE TABLE gatewright.replicas (
    id bigint PRIMARY KEY,
    started timestamptz NOT NULL DEFAULT now(),
    seen timestamptz NOT NULL,
    applied bigint NOT NULL
);

-- What may be used only once.
CREATE TABLE gatewright.claims (digest bytea PRIMARY KEY, expires timestamptz NOT NULL);
CREATE INDEX ON gatewright.claims (expires);

-- A null content deletes. Only a commit with news waits for any other.
-- The entry at the position `guarded` is left out unless its sender still has its turn.
CREATE FUNCTION gatewright.write(
    entry_kinds smallint[], entry_keys bytea[], entry_contents bytea[],
    news_origin bigint, news_id bigint, news_kinds smallint[], news_keys bytea[], news_contents bytea[],
    guarded integer
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    next_seq bigint;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF cardinality(news_kinds) > 0 THEN
        SELECT seq + 1 INTO next_seq FROM gatewright.journal_head FOR UPDATE;
        INSERT INTO gatewright.journal (seq, origin, commit_id, kinds, keys, contents)
        VALUES (next_seq, news_origin, news_id, news_kinds, news_keys, news_contents)
        ON CONFLICT (commit_id) DO NOTHING;
        IF NOT FOUND THEN
            -- An earlier try went through, though its sender never heard.
            RETURN;
        END IF;
        UPDATE gatewright.journal_head SET seq = next_seq;
        NOTIFY gatewright;
    END IF;
    IF guarded IS NOT NULL AND NOT pg_try_advisory_xact_lock_shared(news_origin) THEN
        guarded := NULL;
    END IF;
    INSERT INTO gatewright.entries
    SELECT kind, key, content
    FROM unnest(entry_kinds, entry_keys, entry_contents) WITH ORDINALITY AS change (kind, key, content, place)
    WHERE content IS NOT NULL AND place IS DISTINCT FROM guarded
    ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value;
    IF array_position(entry_contents, NULL) IS NOT NULL THEN
        DELETE FROM gatewright.entries AS entry
        USING unnest(entry_kinds, entry_keys, entry_contents) AS change (kind, key, content)
        WHERE change.content IS NULL AND entry.kind = change.kind AND entry.key = change.key;
    END IF;
END
$$;
