//! The built-in functions that change nothing, and read nothing but their arguments, the clock or a random number.
//!
//! Each dialect has its own list, because a name that a database lacks could be anyone's function there. Left out are
//! those that run a query given as text (`query_to_xml`, `ts_stat`), read files, settings or the catalog, take locks,
//! wait, or use sequences.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::dialect::Dialect;

const COMMON: &str = "
    avg count max min sum
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    coalesce nullif
    concat concat_ws format length lower ltrim octet_length replace rtrim substr substring trim upper
    abs acos asin atan atan2 ceil ceiling cos degrees exp floor ln log log10 mod pi pow power radians round sign sin
    sqrt tan
    current_date current_time current_timestamp date
    json_array json_object";

const POSTGRES: &str = "
    any_value array_agg bit_and bit_or bit_xor bool_and bool_or corr covar_pop covar_samp every grouping json_agg
    json_object_agg jsonb_agg jsonb_object_agg mode percentile_cont percentile_disc regr_avgx regr_avgy regr_count
    regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg var_pop
    var_samp variance
    array greatest least num_nonnulls num_nulls pg_typeof row
    ascii bit_length btrim char_length character_length chr decode encode initcap left lpad md5 overlay position
    quote_ident quote_literal quote_nullable regexp_count regexp_instr regexp_like regexp_match regexp_matches
    regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr repeat reverse right rpad sha224 sha256
    sha384 sha512 split_part starts_with string_to_array string_to_table strpos to_hex translate
    phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector ts_headline ts_rank ts_rank_cd
    websearch_to_tsquery
    acosh asinh atanh cbrt cosh cot div factorial gcd lcm min_scale random scale sinh tanh to_number trim_scale trunc
    width_bucket
    age clock_timestamp date_bin date_part date_trunc isfinite justify_days justify_hours justify_interval localtime
    localtimestamp make_date make_interval make_time make_timestamp make_timestamptz now statement_timestamp timezone
    to_char to_date to_timestamp transaction_timestamp
    array_append array_cat array_dims array_length array_lower array_ndims array_position array_positions array_prepend
    array_remove array_replace array_to_string array_upper cardinality generate_series generate_subscripts unnest
    daterange int4range int8range isempty lower_inc lower_inf numrange tsrange tstzrange upper_inc upper_inf
    array_to_json json_array_elements json_array_elements_text json_array_length json_build_array json_build_object
    json_each json_each_text json_extract_path json_extract_path_text json_object_keys json_strip_nulls json_to_record
    json_to_recordset json_typeof jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
    jsonb_build_object jsonb_each jsonb_each_text jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object
    jsonb_object_keys jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array jsonb_path_query_first
    jsonb_pretty jsonb_set jsonb_strip_nulls jsonb_to_record jsonb_to_recordset jsonb_typeof row_to_json to_json
    to_jsonb";

const MYSQL: &str = "
    any_value bit_and bit_or bit_xor group_concat grouping json_arrayagg json_objectagg std stddev stddev_pop
    stddev_samp var_pop var_samp variance
    greatest if ifnull isnull least row
    ascii bin bit_length char char_length character_length elt field find_in_set from_base64 hex insert instr lcase left
    locate lpad md5 mid oct ord position quote regexp_instr regexp_like regexp_replace regexp_substr repeat reverse
    right rpad sha1 sha2 soundex space strcmp substring_index to_base64 ucase unhex
    bit_count conv cot crc32 log2 rand truncate
    adddate addtime convert_tz curdate curtime date_add date_format date_sub datediff day dayname dayofmonth dayofweek
    dayofyear from_days from_unixtime hour last_day localtime localtimestamp makedate maketime microsecond minute month
    monthname now period_add period_diff quarter sec_to_time second str_to_date subdate subtime sysdate time time_format
    time_to_sec timediff timestamp timestampadd timestampdiff to_days to_seconds unix_timestamp utc_date utc_time
    utc_timestamp week weekday weekofyear year yearweek
    json_array_append json_array_insert json_contains json_contains_path json_depth json_extract json_insert json_keys
    json_length json_merge_patch json_merge_preserve json_overlaps json_pretty json_quote json_remove json_replace
    json_search json_set json_type json_unquote json_valid json_value";

const SQLITE: &str = "
    group_concat json_group_array json_group_object string_agg total
    ifnull iif likelihood likely typeof unlikely
    char glob hex instr like printf quote soundex unhex unicode
    acosh asinh atanh cosh log2 random sinh tanh trunc
    datetime julianday strftime time timediff unixepoch
    json json_array_length json_extract json_insert json_patch json_pretty json_quote json_remove json_replace json_set
    json_type json_valid";

/// In SQLite's `FROM`, a name with arguments is a virtual table, whatever function has the same name.
const SQLITE_TABLE_FUNCTIONS: [&str; 3] = ["generate_series", "json_each", "json_tree"];

/// PostgreSQL's plain types for which the parser has no word of its own.
const POSTGRES_TYPES: [&str; 15] = [
    "bpchar",
    "cidr",
    "daterange",
    "inet",
    "int4range",
    "int8range",
    "jsonpath",
    "macaddr",
    "money",
    "name",
    "numrange",
    "timestamptz",
    "timetz",
    "tsrange",
    "tstzrange",
];

/// `name` is in lower case.
pub(super) fn is_pure(name: &str, dialect: Dialect) -> bool {
    static LISTS: LazyLock<[HashSet<&str>; 3]> = LazyLock::new(|| {
        [POSTGRES, MYSQL, SQLITE].map(|own| COMMON.split_whitespace().chain(own.split_whitespace()).collect())
    });
    let [postgres, mysql, sqlite] = &*LISTS;
    match dialect {
        Dialect::Postgres => postgres.contains(name),
        Dialect::MySql => mysql.contains(name),
        Dialect::Sqlite => sqlite.contains(name),
    }
}

/// The same, for a function in the place of a table.
pub(super) fn is_pure_in_from(name: &str, dialect: Dialect) -> bool {
    match dialect {
        Dialect::Postgres => is_pure(name, dialect),
        Dialect::MySql => false,
        Dialect::Sqlite => SQLITE_TABLE_FUNCTIONS.contains(&name),
    }
}

pub(super) fn is_plain_postgres_type(name: &str) -> bool {
    POSTGRES_TYPES.contains(&name)
}
