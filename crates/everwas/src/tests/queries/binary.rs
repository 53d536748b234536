//! Parquet files and Delta tables.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    StructArray, TimestampNanosecondArray, UInt8Array,
};
use arrow::datatypes::{DataType, Field, Int8Type};
use everwas_core::warning::WarningCode;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use super::{Scratch, assert_says, columns, read, signatures};

impl Scratch {
    fn parquet(self, path: &str, columns: Vec<(&str, ArrayRef)>) -> Self {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer =
            ArrowWriter::try_new(File::create(self.path(path)).unwrap(), batch.schema(), None)
                .unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        self
    }

    /// Writes a commit of the Delta table `s.t`.
    fn commit(self, version: u64, actions: &[Value]) -> Self {
        let lines: Vec<_> = actions.iter().map(Value::to_string).collect();
        self.with(
            &format!("sources/s/t/_delta_log/{version:020}.json"),
            lines.join("\n"),
        )
    }

    /// An action for a data file of `s.t`, with the fields of `more` added.
    fn file(&self, action: &str, path: &str, more: &Value) -> Value {
        let size = fs::metadata(self.path(&format!("sources/s/t/{}", path.replace("%20", " "))))
            .unwrap()
            .len();
        let mut file = json!({"path": path, "size": size, "partitionValues": {}, "modificationTime": 1, "dataChange": true});
        file.as_object_mut()
            .unwrap()
            .extend(more.as_object().cloned().unwrap_or_default());
        json!({ action: file })
    }
}

fn ids(ids: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(ids))
}

fn metadata(fields: &[Value], partitions: &[&str], configuration: &Value) -> Value {
    json!({"metaData": {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": fields}).to_string(),
        "partitionColumns": partitions,
        "configuration": configuration,
    }})
}

fn field(name: &str, data_type: &str) -> Value {
    json!({"name": name, "type": data_type, "nullable": true, "metadata": {}})
}

#[test]
fn parquet_columns_come_in_stored_types() {
    let project = Scratch::new().parquet(
        "sources/s/t.parquet",
        vec![
            ("Small", Arc::new(UInt8Array::from(vec![200]))),
            (
                "city",
                Arc::new(DictionaryArray::<Int8Type>::from_iter(["Oslo"])),
            ),
            (
                "at",
                Arc::new(TimestampNanosecondArray::from(vec![1000]).with_timezone("+02:00")),
            ),
        ],
    );
    let query = project.model("SELECT * FROM s.t", None).unwrap();
    assert_eq!(columns(&query), "Small SMALLINT, city STRING, at TIMESTAMP");
    assert_eq!(
        read(&query, None, None).unwrap(),
        ["0:200|Oslo|1970-01-01T00:00:00.000001Z"]
    );
    assert_eq!(query.estimated_rows(), Some(1));
    project.fails(
        "SELECT small::TINYINT FROM s.t",
        &["`200` of `small` does not fit in TINYINT"],
    );
}

#[test]
fn a_large_row_group_is_shared_out_and_every_row_comes_once() {
    let project = Scratch::new().parquet(
        "sources/s/t.parquet",
        vec![
            ("id", ids(0..300_000)),
            (
                "noise",
                ids((0..300_000_i64).map(|id| id.wrapping_mul(0x5851_f42d_4c95_7f2d))),
            ),
        ],
    );
    let rows = read(
        &project
            .model("SELECT id FROM s.t WHERE id % 1000 = 0", None)
            .unwrap(),
        None,
        None,
    )
    .unwrap();
    assert_eq!(rows.len(), 300);
    assert_eq!(
        project.rows("SELECT count(*), sum(id) FROM s.t"),
        ["300000|44999850000"]
    );
    assert_eq!(project.rows("SELECT id FROM s.t LIMIT 2"), ["0", "1"]);
}

#[test]
fn files_of_different_types_merge_without_loss() {
    let project = Scratch::new()
        .parquet("sources/s/t/a.parquet", vec![("n", ids([1]))])
        .parquet(
            "sources/s/t/b.parquet",
            vec![("N", Arc::new(Float64Array::from(vec![2.5])))],
        )
        .with("sources/s/t/c.csv", "n\n3.10\n");
    assert_eq!(
        project.rows("SELECT n, n::STRING FROM s.t"),
        ["1.0|1", "2.5|2.5", "3.1|3.10"]
    );
    let project = project.parquet("sources/s/t/a.parquet", vec![("n", ids([(1 << 53) + 1]))]);
    project.fails("SELECT n FROM s.t", &["a.parquet", "too many digits"]);
}

#[test]
fn a_cut_off_parquet_file_is_an_error() {
    let mut project = Scratch::new().parquet("sources/s/t.parquet", vec![("id", ids(0..100))]);
    let whole = fs::read(project.path("sources/s/t.parquet")).unwrap();
    for length in [0, 3, whole.len() - 1] {
        project = project.with("sources/s/t.parquet", &whole[..length]);
        project.fails("SELECT * FROM s.t", &["`sources/s/t.parquet` is"]);
    }
}

#[test]
fn a_delta_table_has_partitions_deleted_rows_and_its_own_schema() {
    let project = Scratch::new().parquet(
        "sources/s/t/a b.parquet",
        vec![("id", ids(0..30)), ("extra", ids(0..30))],
    );
    let protocol = json!({"protocol": {
        "minReaderVersion": 3, "minWriterVersion": 7,
        "readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"],
    }});
    let schema = metadata(
        &[
            field("id", "long"),
            field("day", "date"),
            field("added", "string"),
        ],
        &["day"],
        &json!({}),
    );
    let partition = json!({"partitionValues": {"day": "2024-03-01"}});
    let add = project.file("add", "a%20b.parquet", &partition);
    let project = project.commit(0, &[protocol, schema, add]);
    let before = project
        .model("SELECT * FROM s.t WHERE id < 6", None)
        .unwrap();

    let mut rows = 1_681_511_377_u32.to_le_bytes().to_vec();
    roaring::RoaringTreemap::from_iter([0, 3, 4, 29])
        .serialize_into(&mut rows)
        .unwrap();
    let mut sum = flate2::Crc::new();
    sum.update(&rows);
    let size = u32::try_from(rows.len()).unwrap();
    let project = project.with(
        "sources/s/t/v.bin",
        [
            &[1][..],
            &size.to_be_bytes(),
            &rows,
            &sum.sum().to_be_bytes(),
        ]
        .concat(),
    );
    let mut with_vector = partition.clone();
    with_vector["deletionVector"] = json!({
        "storageType": "p", "pathOrInlineDv": url::Url::from_file_path(project.path("sources/s/t/v.bin")).unwrap(),
        "offset": 1, "sizeInBytes": size, "cardinality": 4,
    });
    let actions = [
        project.file("remove", "a%20b.parquet", &partition),
        project.file("add", "a%20b.parquet", &with_vector),
    ];
    let project = project.commit(1, &actions);
    let after = project
        .model("SELECT * FROM s.t WHERE id < 6", None)
        .unwrap();

    assert_eq!(columns(&after), "id BIGINT, day DATE, added STRING");
    assert_eq!(
        read(&after, None, None).unwrap(),
        [
            "0:1|2024-03-01|NULL",
            "0:2|2024-03-01|NULL",
            "0:5|2024-03-01|NULL"
        ]
    );
    assert_eq!(project.rows("SELECT count(*) FROM s.t"), ["26"]);
    assert_eq!(read(&before, None, None).unwrap().len(), 6);
    assert_ne!(signatures(&before)[0], signatures(&after)[0]);
    fs::remove_file(project.path("sources/s/t/a b.parquet")).unwrap();
    assert_says(&read(&after, None, None).unwrap_err(), &["a b.parquet"]);
}

#[test]
fn mapped_delta_columns_get_their_names() {
    let inner = |name: &str| {
        (
            Arc::new(Field::new(name, DataType::Int32, true)),
            Arc::new(Int32Array::from(vec![7])) as _,
        )
    };
    let record = StructArray::from(vec![inner("dropped"), inner("col-3")]);
    let project = Scratch::new().parquet(
        "sources/s/t/a.parquet",
        vec![("col-1", ids([1])), ("col-2", Arc::new(record))],
    );
    let mapped = |id: u8, name: &str, data_type: Value| {
        let metadata = json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col-{id}")});
        json!({"name": name, "type": data_type, "nullable": true, "metadata": metadata})
    };
    let record = json!({"type": "struct", "fields": [mapped(3, "n", json!("integer"))]});
    let fields = [mapped(1, "id", json!("long")), mapped(2, "s", record)];
    let actions = [
        json!({"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}),
        metadata(
            &fields,
            &[],
            &json!({"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "3"}),
        ),
        project.file("add", "a.parquet", &Value::Null),
    ];
    assert_eq!(
        project.commit(0, &actions).rows("SELECT * FROM s.t"),
        ["1|{n: 7}"]
    );
}

#[test]
fn the_change_feed_has_one_file_for_each_commit() {
    let kinds = Arc::new(StringArray::from(vec![
        "update_preimage",
        "update_postimage",
    ]));
    let project = Scratch::new()
        .set("change_feed = true")
        .parquet("sources/s/t/a.parquet", vec![("id", ids([1]))])
        .parquet("sources/s/t/b.parquet", vec![("id", ids([2]))])
        .parquet(
            "sources/s/t/_change_data/c.parquet",
            vec![("id", ids([2, 3])), ("_change_type", kinds)],
        );
    let schema = |configuration| metadata(&[field("id", "long")], &[], &configuration);
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 4}});
    let first = [
        protocol,
        schema(json!({})),
        project.file("add", "a.parquet", &Value::Null),
    ];
    let project = project.commit(0, &first);
    project.fails("SELECT * FROM s.t", &["keeps no change data feed"]);

    let insert = project.file("add", "b.parquet", &Value::Null);
    let update = project.file(
        "cdc",
        "_change_data/c.parquet",
        &json!({"dataChange": false}),
    );
    let project = project
        .commit(1, &[schema(json!({"delta.enableChangeDataFeed": "true"}))])
        .commit(2, &[insert])
        .commit(3, &[update]);
    let query = project.model("SELECT * FROM s.t", None).unwrap();
    assert_eq!(
        columns(&query),
        "id BIGINT, _change_type STRING, _commit_version BIGINT, _commit_timestamp TIMESTAMP"
    );
    assert_eq!(
        read(&query, None, Some(&[0, 1, 2])).unwrap(),
        [
            "1:2|insert|2",
            "2:2|update_preimage|3",
            "2:3|update_postimage|3"
        ]
    );
    let warning = &query.warnings()[0];
    assert!(warning.message.contains("starts at version 1"));
    assert_eq!(warning.code, WarningCode::ChangeFeedStartsLate);
}

#[test]
fn a_sort_spills_text_that_comes_in_large_pages() {
    let project = Scratch {
        memory_limit: 16 << 20,
        ..Scratch::new()
    };
    let text = StringArray::from_iter_values(
        (0..100_000).map(|row| format!("{:0>200}", row * 7919 % 100_000)),
    );
    let batch = RecordBatch::try_from_iter([("v", Arc::new(text) as ArrayRef)]).unwrap();
    let one_page = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_data_page_size_limit(usize::MAX)
        .set_data_page_row_count_limit(usize::MAX);
    let file = File::create(project.path("sources/s/t.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(one_page.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let sorted = project.rows("SELECT v FROM s.t ORDER BY v");
    assert!(sorted.len() == 100_000 && sorted.is_sorted());
}
