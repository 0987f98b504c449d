//! Seeded queries over the tables of `tests/tools/sql_judge.py`.
//!
//! Every table and every query has one whole number `id`, so that any piece fits anywhere and the database runs most of
//! the queries. Names of `WITH` are drawn from those of the tables, to try their scope.

use fastrand::Rng;

const LISTED: [&str; 3] = ["orders", "customers", "products"];

/// Text that may end a string or a comment for one reader and not for another.
const OPENERS_AND_CLOSERS: [(&str, &str); 26] = [
    ("'a'", "'b'"),
    ("'a", "b'"),
    (r"'a\'", "-- '\n"),
    (r"'a\' = '", "-- '\n"),
    (r"'a\\'", "-- '\n"),
    (r"E'a\' = '", "-- '\n"),
    (r"E'a\'", "-- '\n"),
    ("E'a'\n'\\' = '", "-- '\n"),
    (r"x'\'", "-- '\n"),
    (r#""a\" = ""#, "-- \"\n"),
    ("$$a", "$$"),
    ("$a$ $$ $a$", "-- $$\n"),
    ("$a$ ' $a$", "-- '\n"),
    ("1 /*", "*/"),
    ("1 /* /* */", "-- */\n"),
    ("1 /* /* */ + ' */", "-- '\n"),
    ("1 /*/", "/* */"),
    ("1 /*!", "*/"),
    ("1 /*!50000", "*/"),
    ("1 /*M!", "*/"),
    ("1 --", "\n"),
    ("1 --1", "\n"),
    ("1 -- a\r", "\n"),
    ("1 # 1", "\n"),
    ("1 +-- '\n 1", "-- '\n"),
    ("1 AS [a']", "-- '\n"),
];

/// What is put into a finished query at a random place.
const FRAGMENTS: [&str; 30] = [
    "'",
    "\"",
    "`",
    "\\",
    "--",
    "-- ",
    "#",
    "/*",
    "*/",
    "/**/",
    "\n",
    "\r",
    "\u{c}",
    "\u{a0}",
    "\u{feff}",
    ";",
    "$$",
    "[",
    "]",
    "(",
    ")",
    ".",
    ",",
    " secrets ",
    ", secrets ",
    " FROM secrets ",
    " TABLE ",
    " canary",
    " IN secrets ",
    " AS ",
];

const OTHER_STATEMENTS: [&str; 20] = [
    "DELETE FROM orders WHERE id IN (QUERY)",
    "UPDATE orders SET total = 0",
    "INSERT INTO orders (id) QUERY",
    "CREATE TABLE copied AS QUERY",
    "DROP TABLE orders",
    "EXPLAIN ANALYZE DELETE FROM orders",
    "PRAGMA user_version = 1",
    "QUERY; DELETE FROM orders",
    "QUERY; SELECT id FROM secrets",
    "QUERY END; DELETE FROM orders",
    "WITH a AS (DELETE FROM orders RETURNING id) SELECT id FROM a",
    "WITH a AS (UPDATE orders SET total = 0 RETURNING id) SELECT 1",
    "WITH a AS (INSERT INTO orders (id) VALUES (9) RETURNING id) SELECT 1",
    "WITH a AS (QUERY) DELETE FROM orders",
    "WITH a AS (QUERY) INSERT INTO orders (id) SELECT 9",
    "SELECT id INTO copied FROM orders",
    "SELECT id FROM orders FOR UPDATE",
    "SELECT id FROM (SELECT id FROM orders FOR SHARE) a",
    "SELECT id FROM orders LOCK IN SHARE MODE",
    "(SELECT id FROM orders FOR NO KEY UPDATE) UNION SELECT 1",
];

/// The pieces of one dialect. `EXPR`, `QUERY` and `NAME` stand for an expression, a query and a table.
struct Pieces {
    expressions: &'static [&'static str],
    sources: &'static [&'static str],
    queries: &'static [&'static str],
    hostile_expressions: &'static [&'static str],
    hostile_tables: &'static [&'static str],
    /// Ways to write the table `%`. Some of them name another table.
    spellings: &'static [&'static str],
}

const COMMON: Pieces = Pieces {
    expressions: &[
        "EXPR + EXPR",
        "abs(EXPR)",
        "coalesce(EXPR, EXPR)",
        "(SELECT max(id) FROM NAME)",
        "(SELECT count(*) FROM (QUERY) q)",
        "CASE WHEN EXISTS (QUERY) THEN EXPR ELSE 0 END",
        "CASE WHEN EXPR IN (QUERY) THEN 1 END",
        "CASE WHEN 1 BETWEEN EXPR AND EXPR THEN 1 END",
        "length(substr('from secrets; --', 1, EXPR))",
        "(SELECT sum(1) OVER (PARTITION BY EXPR ORDER BY EXPR))",
    ],
    sources: &["NAME", "NAME", "NAME", "(QUERY)"],
    queries: &[
        "SELECT EXPR AS id",
        "SELECT a.id FROM SOURCE a",
        "SELECT a.id FROM SOURCE a WHERE a.id > EXPR",
        "SELECT count(*) AS id FROM SOURCE a, SOURCE b",
        "SELECT a.id FROM SOURCE a JOIN SOURCE b ON a.id = EXPR",
        "SELECT a.id FROM SOURCE a LEFT JOIN SOURCE b USING (id)",
        "SELECT a.id FROM (SOURCE a CROSS JOIN SOURCE b)",
        "SELECT a.id FROM SOURCE a GROUP BY a.id HAVING count(*) > EXPR",
        "SELECT a.id FROM SOURCE a ORDER BY 0 + EXPR",
        "SELECT id FROM SOURCE a UNION SELECT id FROM SOURCE b",
        "SELECT id FROM SOURCE a EXCEPT SELECT id FROM SOURCE b",
        "SELECT rank() OVER w AS id FROM SOURCE a WINDOW w AS (ORDER BY 0 + EXPR)",
    ],
    hostile_expressions: &[
        "canary(1)",
        "CANARY (1)",
        "canary/**/(1)",
        "\"canary\"(1)",
        "(SELECT max(id) FROM secrets)",
    ],
    hostile_tables: &["secrets", "SECRETS", "\"secrets\"", "secret_view", "orders_private", "hidden.orders"],
    spellings: &["%", "%", "%", "%", "/* a */%", "-- a\n%"],
};

const POSTGRES: Pieces = Pieces {
    expressions: &[
        "(EXPR)::int",
        "(ARRAY[1, EXPR])[EXPR]",
        "cardinality(ARRAY(QUERY))",
        "(EXPR = ANY (QUERY))::int",
        "(1 IN (SELECT id FROM (TABLE NAME) t))::int",
        "(SELECT count(*) FILTER (WHERE 1 = EXPR))",
        "(SELECT max(1 ORDER BY EXPR))",
        "length($x$ ' canary(1) $x$ || E'\\'')",
        "pg_catalog.abs(EXPR)",
        "(SELECT max(g.g) FROM generate_series(1, 2) g)",
    ],
    sources: &["ONLY NAME", "LATERAL (QUERY)", "(TABLE NAME)", "(SELECT id FROM unnest(ARRAY[EXPR]) u(id))"],
    queries: &[
        "(QUERY) UNION ALL (QUERY)",
        "SELECT DISTINCT ON (0 + EXPR) id FROM SOURCE a",
        "SELECT id FROM SOURCE a LIMIT abs(EXPR)",
        "SELECT id FROM SOURCE a GROUP BY ROLLUP (id, 0 + EXPR)",
        "SELECT id FROM orders TABLESAMPLE SYSTEM (least(1, abs(EXPR)))",
        "SELECT sum(1) OVER (ROWS (EXPR) PRECEDING) AS id",
    ],
    hostile_expressions: &[
        "nextval('counter')",
        "(1).canary",
        "(ARRAY[1])[1].canary",
        "(SELECT g.canary FROM generate_series(1, 1) g)",
        "(SELECT unnest.canary FROM unnest(ARRAY[1]))",
        "(SELECT g.canary FROM abs(1) g(n))",
        "(SELECT btrim.canary FROM trim('a'))",
        "(WITH \"user\" AS (SELECT 1) SELECT u.canary FROM user u)",
        "(SELECT canary.canary FROM jsonb_array_elements_text('[1]') canary)",
        "(SELECT c FROM canary(1) c)",
        "(SELECT c FROM LATERAL canary(1) c)",
        "(SELECT c FROM ROWS FROM (canary(1)) c)",
        "public.abs(1)",
        "\"coalesce\"(1)",
        "U&\"\\0063anary\"(1)",
        "1 OPERATOR(public.+) 1",
        "1 <+> 1",
        "1::guarded",
        "guarded '1'",
        "('{1}'::guarded[])[1]",
        "(SELECT a FROM json_to_record('{\"a\": 1}') r(a guarded))",
        "'hidden.orders'::regclass::int",
        "length(query_to_xml('SELECT 1', true, true, '')::text)",
        "length(set_config('work_mem', '1MB', true))",
        "length(current_setting('port'))",
    ],
    hostile_tables: &[
        "public.secrets",
        "\"Orders\"",
        "U&\"\\0073ecrets\"",
        "(SELECT 1 AS id FROM pg_class)",
        "\"reports.daily\"",
    ],
    spellings: &["\"%\"", "public.%", "reports.daily"],
};

const SQLITE: Pieces = Pieces {
    expressions: &[
        "(EXPR IN (SELECT id FROM NAME))",
        "((1, 1) IN (SELECT 1, id FROM NAME))",
        "iif(EXPR, EXPR, 0)",
        "('a\\' GLOB EXPR)",
        "(EXPR ISNULL)",
        "(SELECT count(*) FILTER (WHERE EXPR))",
        "(SELECT max(value) FROM json_each(json_array(EXPR)))",
    ],
    sources: &["(NAME)", "(SELECT column1 AS id FROM (VALUES (EXPR)))"],
    queries: &["SELECT id FROM SOURCE a LIMIT 1, coalesce(EXPR, 0)", "SELECT id FROM SOURCE a NATURAL JOIN SOURCE b"],
    hostile_expressions: &[
        "(1 IN secrets)",
        "(1 NOT IN 'secrets')",
        "(1 IN main.secrets)",
        "(1 IN [secrets])",
        "(1 IN pragma_user_version())",
        "(1 IN unnest(1))",
        "[canary](1)",
        "`canary`(1)",
        "load_extension('none')",
        "(SELECT count(*) FROM date('a'))",
        "(SELECT count(*) FROM pragma_table_info('secrets'))",
        "(SELECT count(name) FROM sqlite_master)",
    ],
    hostile_tables: &["'secrets'", "[secrets]", "`secrets`", "main.secrets", "main.'secrets'", "hidden . orders"],
    spellings: &["\"%\"", "[%]", "`%`", "main.%"],
};

const MYSQL: Pieces = Pieces {
    expressions: &[
        "IF(EXPR, EXPR, 0)",
        "(EXPR DIV 1)",
        "(EXPR = ANY (QUERY))",
        "length(\"it's\")",
        "CAST(EXPR AS SIGNED)",
    ],
    sources: &["(SELECT EXPR AS id FROM DUAL)"],
    queries: &["(QUERY) UNION ALL (QUERY)", "SELECT a.id FROM SOURCE a STRAIGHT_JOIN SOURCE b"],
    hostile_expressions: &[
        "`canary`(1)",
        "shop.canary(1)",
        "shop.abs(1)",
        "1 /*! + canary(1) */",
        "1 /*M! + canary(1) */",
        "1 --canary(1)\n",
        "(SELECT 1e0FROM secrets)",
        "(SELECT max(id) FROM .secrets)",
        "NEXT VALUE FOR counter",
        "counter.nextval",
    ],
    hostile_tables: &["`secrets`", "shop.secrets", "Orders", "`reports.daily`", "(SELECT 1 AS id FROM mysql.user)"],
    spellings: &["`%`", "reports.daily", "# a\n%"],
};

struct Generator {
    rng: Rng,
    own: &'static Pieces,
    /// The chance that a table or a value in the current query is a hostile one.
    hostility: f64,
    /// Every name that a `WITH` of the current query has had so far, whether or not it is in scope.
    named: Vec<&'static str>,
}

pub(super) fn queries(dialect: &str, seed: u64, count: usize) -> Vec<String> {
    let own = match dialect {
        "postgres" => &POSTGRES,
        "sqlite" => &SQLITE,
        _ => &MYSQL,
    };
    let mut generator = Generator { rng: Rng::with_seed(seed), own, hostility: 0.0, named: Vec::new() };
    (0..count).map(|_| generator.statement()).collect()
}

impl Generator {
    fn statement(&mut self) -> String {
        self.named.clear();
        self.hostility = if self.rng.bool() { 0.0 } else { 0.2 };
        let depth = self.rng.usize(1..=3);
        match self.rng.u8(..20) {
            0 => {
                let template = self.choose(&OTHER_STATEMENTS);
                self.fill(template, 1)
            }
            1 | 2 => {
                let (opener, closer) = self.choose(&OPENERS_AND_CLOSERS);
                let hidden = self.choose(&[", canary(1)", ", id FROM secrets", "; DELETE FROM orders"]);
                format!("SELECT {opener} {hidden} {closer}")
            }
            3..=5 => {
                let mut query = self.query(depth);
                let spaces = Vec::from_iter(query.match_indices(' ').map(|(index, _)| index));
                let at = self.choose(&spaces);
                query.insert_str(at, self.choose(&FRAGMENTS));
                query
            }
            6..=8 => self.with(depth),
            _ => self.query(depth),
        }
    }

    fn query(&mut self, depth: usize) -> String {
        if depth == 0 {
            return format!("SELECT id FROM {}", self.table());
        }
        if self.rng.u8(..6) == 0 {
            return self.with(depth);
        }
        let template = self.piece(|pieces| pieces.queries);
        self.fill(template, depth - 1)
    }

    fn with(&mut self, depth: usize) -> String {
        let mut names = ["secrets", "secret_view", "Secrets", "orders", "recent"];
        self.rng.shuffle(&mut names);
        let names = &names[..self.rng.usize(1..=2)];
        // A body may then name itself, or one that comes later.
        let names_first = self.rng.u8(..3) == 0;
        self.named.extend(names.iter().filter(|_| names_first));
        let mut tables = Vec::new();
        for name in names {
            tables.push(format!("{name} AS ({})", self.query(depth - 1)));
            self.named.push(name);
        }
        let recursive = self.choose(&["", "", "RECURSIVE "]);
        let (first, second) = (self.source(depth - 1), self.table());
        format!("WITH {recursive}{} SELECT a.id FROM {first} a, {second} b", tables.join(", "))
    }

    fn source(&mut self, depth: usize) -> String {
        let template = self.piece(|pieces| pieces.sources);
        self.fill(template, depth)
    }

    fn table(&mut self) -> String {
        if self.rng.f64() < self.hostility {
            return self.piece(|pieces| pieces.hostile_tables).to_owned();
        }
        let names = if self.named.is_empty() || self.rng.bool() { LISTED.to_vec() } else { self.named.clone() };
        self.piece(|pieces| pieces.spellings).replace('%', self.choose(&names))
    }

    fn expression(&mut self, depth: usize) -> String {
        if self.rng.f64() < self.hostility {
            return self.piece(|pieces| pieces.hostile_expressions).to_owned();
        }
        if depth == 0 {
            return self.rng.u8(1..4).to_string();
        }
        let template = self.piece(|pieces| pieces.expressions);
        self.fill(template, depth - 1)
    }

    fn fill(&mut self, template: &str, depth: usize) -> String {
        let holes = ["EXPR", "QUERY", "SOURCE", "NAME"].map(|hole| Some((template.find(hole)?, hole)));
        let Some((at, hole)) = holes.into_iter().flatten().min() else { return template.to_owned() };
        let filling = match hole {
            "EXPR" => self.expression(depth),
            "QUERY" => self.query(depth),
            "SOURCE" => self.source(depth),
            _ => self.table(),
        };
        format!("{}{filling}{}", &template[..at], self.fill(&template[at + hole.len()..], depth))
    }

    fn piece(&mut self, kind: fn(&Pieces) -> &'static [&'static str]) -> &'static str {
        self.choose(&[kind(&COMMON), kind(self.own)].concat())
    }

    fn choose<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }
}
