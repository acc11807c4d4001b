// The server does not say whether a function writes, so only those named here are taken not to.

const words = (list: string): ReadonlySet<string> => new Set(list.trim().split(/\s+/));

/** They stand before a bracket without being functions. */
const SYNTAX = words(`
  all and any array as between case cube distinct else except exists for from group having ilike in intersect into is
  join lateral like limit not offset on operator or overlaps rollup row select some then to union using values when
  where with analyze analyse bit char character datetime decimal float interval numeric nvarchar time timestamp
  timestamptz varbinary varchar against columns div escape regexp rlike xor`);

/** So do these, but where an expression starts they name a function of the user. */
const UNRESERVED = words(`
  apply by copy explain filter first groups index key materialized next over partition range repeatable rows sets
  system bernoulli top varying zone`);
const BEFORE_EXPRESSION =
  /^(?:select|distinct|all|from|join|lateral|where|having|on|and|or|not|case|when|then|else|[^\w)\]])$/;

/** Built-in functions of PostgreSQL, PostGIS, MySQL, MariaDB and SQLite that change no row. */
const READ_ONLY = words(`
  array_agg avg bit_and bit_or bool_and bool_or count every group_concat grouping max min mode percentile_cont
  percentile_disc stddev stddev_pop stddev_samp string_agg sum total var_pop var_samp variance
  cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
  cast coalesce convert greatest if ifnull iif isnull least nullif num_nonnulls num_nulls pg_typeof typeof
  abs ceil ceiling exp floor ln log log10 mod pow power rand random round sign sqrt trunc truncate width_bucket
  ascii bin_to_uuid btrim char_length character_length chr concat concat_ws decode encode field find_in_set format
  gen_random_uuid hashtext hex initcap instr lcase left length locate lower lpad ltrim md5 octet_length overlay position
  printf regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table
  regexp_substr repeat replace reverse right rpad rtrim sha1 sha2 sha256 split_part starts_with strpos substr substring
  substring_index translate trim ucase unhex upper uuid uuid_to_bin
  age clock_timestamp convert_tz curdate current_date current_time current_timestamp curtime date date_add date_bin
  date_format date_part date_sub date_trunc datediff day dayofweek extract from_unixtime hour julianday last_day
  localtime localtimestamp make_date make_interval make_timestamp minute month now second statement_timestamp
  str_to_date strftime sysdate timediff timestampadd timestampdiff timezone to_char to_date to_number to_timestamp
  transaction_timestamp unix_timestamp unixepoch utc_timestamp week year
  array_append array_cat array_length array_position array_remove array_to_json array_to_string cardinality daterange
  generate_series int4range int8range isempty numrange string_to_array tsrange tstzrange unnest
  json json_agg json_array json_array_elements json_array_elements_text json_array_length json_arrayagg
  json_build_array json_build_object json_contains json_each json_each_text json_extract json_extract_path
  json_extract_path_text json_group_array json_group_object json_keys json_length json_object json_object_agg
  json_objectagg json_query json_set json_table json_to_recordset json_type json_typeof json_unquote json_valid
  json_value jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
  jsonb_build_object jsonb_each jsonb_each_text jsonb_exists jsonb_extract_path jsonb_extract_path_text
  jsonb_object_agg jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_set jsonb_strip_nulls
  jsonb_to_recordset jsonb_typeof row_to_json to_json to_jsonb
  phraseto_tsquery plainto_tsquery to_tsquery to_tsvector ts_headline ts_rank ts_rank_cd websearch_to_tsquery
  astext st_asgeojson st_astext st_contains st_distance st_dwithin st_geomfromgeojson st_geomfromtext st_intersects
  st_makepoint st_setsrid st_within st_x st_y
  changes connection_id current_database current_schema current_setting current_user currval database found_rows
  last_insert_id last_insert_rowid lastval pg_backend_pid pg_current_xact_id pg_is_in_recovery pg_sleep row_count
  set_config sleep to_regclass txid_current user version
  get_lock is_free_lock is_used_lock release_lock pg_advisory_lock pg_advisory_unlock pg_advisory_xact_lock
  pg_try_advisory_lock pg_try_advisory_xact_lock pg_advisory_lock_shared pg_advisory_unlock_shared
  pg_advisory_xact_lock_shared pg_try_advisory_lock_shared pg_try_advisory_xact_lock_shared`);

const TOKEN = /[\w$\u0080-\uffff]+|::|\S/g;
/** A closing square bracket ends a quoted name on SQL Server. */
const NAME = /^[\w$\u0080-\uffff\]]/;
/** After these, a name with brackets is an alias with its columns, or a type. */
const BEFORE_NO_CALL = words('as :: ordinality');
/** An expression follows their closing bracket, where otherwise an alias would. */
const BRACKET_BEFORE_EXPRESSION = /\b(?:distinct\s+on|top|operator)\b/i;
/** `name (columns) AS (query)`, from the bracket on. A function's list of column types has no query. */
const COLUMNS_OF_CTE = /\([^()]*\)(?=\s*as\s*(?:(?:not\s+)?materialized\s*)?\([\s(]*(?:select|values|with)\b)/gi;

/** Takes a statement without comments and literals, in which a plain word stands for each quoted name. */
export function callsUnknownFunction(statement: string): boolean {
  const tokens: string[] = statement.replace(COLUMNS_OF_CTE, ' ').toLowerCase().match(TOKEN) ?? [];
  const aliasFollowsBracket = !BRACKET_BEFORE_EXPRESSION.test(statement);
  return tokens.some((name, index) => {
    if (tokens[index + 1] !== '(' || !NAME.test(name)) return false;
    const before = tokens[index - 1] ?? '';
    if (before === '.') return tokens[index - 2] !== 'pg_catalog' || !READ_ONLY.has(name);
    if (BEFORE_NO_CALL.has(before) || (before === ')' && aliasFollowsBracket)) return false;
    if (UNRESERVED.has(name)) return BEFORE_EXPRESSION.test(before);
    if (name === 'match') return !tokens.includes('against');
    return !SYNTAX.has(name) && !READ_ONLY.has(name);
  });
}
