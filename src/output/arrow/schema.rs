//! `schema_defs`: the columns, and their types in Arrow's terms.

use arrow_schema::{DataType, Field, Schema, TimeUnit};

/// The most digits in 128 bits.
const MOST_DIGITS: u8 = 38;
/// Those of the plugin.
const USUAL_PRECISION: u8 = 30;
const USUAL_SCALE: i8 = 8;

/// The plugin takes these after a type, and uses them for Parquet alone.
const COMPRESSIONS: [&str; 8] = ["none", "snappy", "gzip", "brotli", "zstd", "lz4", "lzo", "bz2"];

const TYPES: &str = "Bool, Int8 to Int64, Uint8 to Uint64, Float16 to Float64, \
    Decimal(PRECISION,SCALE), Timestamp[sec|ms|us|ns], Time[sec|ms|us|ns], Date[day|ms], Utf8, \
    Ipaddr4 and Ipaddr6";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Field,
    Time,
    Tag,
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub kind: DataType,
    /// The type as it was written.
    pub kind_name: String,
    pub has_statistics: bool,
    pub source: Source,
}

pub fn parse(definitions: &str) -> Result<Vec<Column>, String> {
    let mut is_enclosed = false;
    let separates = |character| {
        is_enclosed = character == '(' || (is_enclosed && character != ')');
        character == ',' && !is_enclosed
    };
    let definitions = definitions.split(separates).map(str::trim).filter(|it| !it.is_empty());
    let columns: Vec<_> = definitions.map(column).collect::<Result<_, _>>()?;
    let mut names = foldhash::HashSet::default();
    if let Some(twice) = columns.iter().find(|column| !names.insert(&column.name)) {
        return Err(format!("there are two columns {:?}", twice.name));
    }
    if columns.is_empty() {
        return Err("`schema_defs` needs a column, such as message=Utf8".to_owned());
    }
    Ok(columns)
}

/// As in the plugin, the name may be in another letter case.
pub fn position(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|it| it.name.eq_ignore_ascii_case(name)))
}

pub fn assign(columns: &mut [Column], name: &str, source: Source) -> Result<(), String> {
    let found = position(columns, name);
    let column = &mut columns[found.ok_or(format!("`schema_defs` has no column {name:?}"))?];
    if column.source != Source::Field {
        return Err(format!("the column {name:?} cannot take both the time and the tag"));
    }
    column.source = source;
    Ok(())
}

fn column(definition: &str) -> Result<Column, String> {
    let named = definition.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, rest) = named.ok_or(format!("{definition:?} is not of the form name=Type"))?;
    let (name, mut words) = (name.trim(), rest.split(';').map(str::trim));
    let kind_name = words.next().unwrap_or_default();
    let kind = kind(&kind_name.to_ascii_lowercase())
        .map_err(|cause| format!("the column {name:?} cannot be {kind_name:?}: {cause}"))?;
    let mut has_statistics = false;
    for word in words {
        match word {
            "stat_enabled" | "stats_enabled" => has_statistics = true,
            "stat_disabled" | "stats_disabled" => has_statistics = false,
            _ if word.is_empty() || COMPRESSIONS.contains(&word) => {}
            _ => return Err(format!("the column {name:?} has {word:?}; write stat_enabled")),
        }
    }
    has_statistics &= super::columns::has_bounds(&kind);
    let (name, kind_name) = (name.to_owned(), kind_name.to_owned());
    Ok(Column { name, kind, kind_name, has_statistics, source: Source::Field })
}

fn kind(name: &str) -> Result<DataType, String> {
    use {DataType::*, TimeUnit::*};
    let unknown = || format!("the types are {TYPES}");
    if let Some(digits) = name.strip_prefix("decimal") {
        return decimal(digits.strip_prefix("128").unwrap_or(digits).trim());
    }
    if let Some(rest) = name.strip_prefix("timestamp") {
        let zoned = rest.strip_prefix("tz");
        let unit = match zoned.unwrap_or(rest) {
            "[sec]" => Second,
            "[ms]" => Millisecond,
            "[us]" | "" => Microsecond,
            "[ns]" => Nanosecond,
            _ => return Err(unknown()),
        };
        return Ok(Timestamp(unit, zoned.map(|_| "UTC".into())));
    }
    Ok(match name {
        "bool" | "boolean" => Boolean,
        "int8" => Int8,
        "int16" => Int16,
        "int32" => Int32,
        "int64" => Int64,
        "uint8" => UInt8,
        "uint16" => UInt16,
        "uint32" => UInt32,
        "uint64" => UInt64,
        "float16" => Float16,
        "float32" => Float32,
        "float64" => Float64,
        "date" | "date[day]" => Date32,
        "date[ms]" => Date64,
        "time" | "time[sec]" => Time32(Second),
        "time[ms]" => Time32(Millisecond),
        "time[us]" => Time64(Microsecond),
        "time[ns]" => Time64(Nanosecond),
        "utf8" | "text" => Utf8,
        "ipaddr4" => FixedSizeBinary(4),
        "ipaddr6" => FixedSizeBinary(16),
        _ => return Err(unknown()),
    })
}

/// One number alone is the scale, as in the plugin.
fn decimal(digits: &str) -> Result<DataType, String> {
    let read = || {
        if digits.is_empty() {
            return Some((USUAL_PRECISION, USUAL_SCALE));
        }
        let numbers = digits.strip_prefix('(')?.strip_suffix(')')?;
        if let Some((precision, scale)) = numbers.split_once(',') {
            return Some((precision.trim().parse().ok()?, scale.trim().parse().ok()?));
        }
        let scale: i8 = numbers.trim().parse().ok()?;
        Some((if scale < USUAL_PRECISION as i8 { USUAL_PRECISION } else { MOST_DIGITS }, scale))
    };
    match read() {
        Some((precision @ 1..=MOST_DIGITS, scale)) if (0..=precision as i8).contains(&scale) => {
            Ok(DataType::Decimal128(precision, scale))
        }
        _ => Err(format!(
            "write Decimal(PRECISION,SCALE), with 1 to {MOST_DIGITS} digits and a scale within them"
        )),
    }
}

pub fn for_new_file(columns: &[Column]) -> Schema {
    let field = |column: &Column| {
        let field = Field::new(&column.name, column.kind.clone(), true);
        match column.kind {
            DataType::FixedSizeBinary(_) => field.with_metadata([("pg_type", "pg_catalog.inet")]),
            _ => field,
        }
    };
    Schema::new(columns.iter().map(field).collect::<Vec<_>>())
}

/// Why rows of `columns` cannot go into a file with `schema`.
pub fn difference(columns: &[Column], schema: &Schema) -> Option<String> {
    let fields = schema.fields();
    if fields.len() != columns.len() {
        return Some(format!("it has {} columns, not {}", fields.len(), columns.len()));
    }
    columns.iter().zip(fields).find_map(|(Column { name, kind, kind_name, .. }, field)| {
        let is_alike = match (kind, field.data_type()) {
            // A zone changes how a time is shown, not its number.
            (DataType::Timestamp(ours, _), DataType::Timestamp(theirs, _)) => ours == theirs,
            (ours, theirs) => ours == theirs,
        };
        if !is_alike || field.name() != name {
            let (found, kind) = (field.name(), field.data_type());
            return Some(format!("it has {found:?} as {kind} in place of {name:?} as {kind_name}"));
        }
        (!field.is_nullable()).then(|| format!("its column {name:?} takes no null"))
    })
}
