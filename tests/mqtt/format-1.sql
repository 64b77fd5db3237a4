-- A state file in format 1, as a crash leaves it. Never edit this: every release must open it.
PRAGMA user_version = 1;
CREATE TABLE events (seq INTEGER PRIMARY KEY, boot TEXT, uptime REAL, wall REAL, payload TEXT);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
INSERT INTO events VALUES (41, 'an-earlier-boot', 900.5, 1700000000.0, '{"id":"0123456789ab-41","seq":41,"device":"shed","camera":"porch","type":"start","time":1700000000.0,"position":12.0,"track":"k3f9a2","label":"person","score":0.8,"box":[0.1,0.2,0.3,0.4]}');
INSERT INTO events VALUES (42, 'an-earlier-boot', 901.5, 1700000001.0, '{"id":"0123456789ab-42","seq":42,"device":"shed","camera":"porch","type":"enter","time":1700000001.0,"position":13.0,"track":"k3f9a2","label":"person","score":0.8,"box":[0.1,0.2,0.3,0.4],"zone":"steps"}');
INSERT INTO facts VALUES ('identity', '"00112233aabbccdd"');
INSERT INTO facts VALUES ('last_seq', '42');
INSERT INTO facts VALUES ('dropped', '3');
INSERT INTO facts VALUES ('cameras', '{"porch":{"enabled":false,"task":"detection","labels":{"person":"person"},"lines":{"gate":{"left_to_right":14,"right_to_left":18,"labels":{"person":{"left_to_right":14,"right_to_left":18}},"since":1690000000.0}},"tracks":{"k3f9a2":{"label":"person","score":0.8,"box":[0.1,0.2,0.3,0.4],"position":13.0,"zones":["steps"]}}}}');
INSERT INTO facts VALUES ('entities', '{"garage_enabled_5d41aa":"switch"}');
INSERT INTO facts VALUES ('retained', '["edgesight/shed/status","edgesight/shed/garage/status"]');
