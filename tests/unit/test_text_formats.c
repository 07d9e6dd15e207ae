/* YAML, CSV, JSON text and tables. */
#include "support/check.h"

#include "formats/csv.h"
#include "formats/json.h"
#include "formats/text_table.h"
#include "formats/yaml.h"

#include <math.h>
#include <string.h>

static arena memory;
static const yaml_value *root;

static pare_status read_yaml(const void *text, size_t size) {
    const char *path = scratch_path("a.yaml");
    assert_ok(file_write(path, text, size, &test_error));
    return yaml_read(path, &memory, &root, &test_error);
}

static pare_status read_yaml_text(const char *text) {
    return read_yaml(text, strlen(text));
}

static const char *text_at(const yaml_value *map, const char *key) {
    const yaml_entry *entry = yaml_find(map, key);
    require(entry != NULL, "no key '%s'", key);
    return entry->value->text;
}

static void yaml_reads_files_as_editors_save_them(void **state) {
    (void)state;
    static const char *const texts[] = {
        "# note\n\na: x y\n",
        "\xEF\xBB\xBF# note\r\n\r\na: x y  \r\n",
        "---\n\na: 'x y'\n---\n",
    };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++) {
        assert_ok(read_yaml_text(texts[i]));
        assert_string_equal(text_at(root, "a"), "x y");
        assert_int_equal(yaml_find(root, "a")->line, 3);
    }
    static const uint8_t utf16[] = {0xFF, 0xFE, 'a', 0, ':', 0, ' ', 0, 0xE9, 0};
    assert_ok(read_yaml(utf16, sizeof utf16));
    assert_string_equal(text_at(root, "a"), "\xC3\xA9");
}

static void yaml_merges_yield_to_own_keys(void **state) {
    (void)state;
    assert_ok(read_yaml_text("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}"));
    const yaml_value *merged = yaml_find(root, "c")->value;
    assert_int_equal(merged->count, 3);
    assert_string_equal(text_at(merged, "x"), "3");
    assert_string_equal(text_at(merged, "y"), "1");
    assert_string_equal(text_at(merged, "z"), "2");
}

static void yaml_errors_give_the_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"a:\n\tb: 1", "a.yaml:2: bad YAML: it indents with a tab"},
        {"a: 1\nb: 'open\n\n", "quoted scalar at line 2"},
        {"a: 1\n\nb: caf\xE9 x\n",
         "a.yaml:3: invalid trailing UTF-8 octet; save the file as UTF-8"},
        {"a: 1\na: 2", "a.yaml:2: 'a' was given already, at line 1"},
        {"a: &a [*a]", "no anchor '&a'"},
        {"[a]: 1", "a key must be text"},
        {"a: \"b\\0c\"", "zero byte"},
        {"a: !!binary '***'", "not base64"},
        {"<<: 1", "'<<' takes a map"},
        {"a: 1\n---\nb: 1", "second document"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        assert_fails(read_yaml_text(cases[i][0]), PARE_BAD_FILE, cases[i][1]);
    }
}

static void yaml_refuses_what_is_past_its_limits(void **state) {
    (void)state;
    static char brackets[YAML_FILE_BYTE_LIMIT + 1];
    memset(brackets, '[', sizeof brackets);
    assert_fails(read_yaml(brackets, sizeof brackets), PARE_UNSUPPORTED, "larger than");
    assert_fails(read_yaml(brackets, sizeof brackets - 1), PARE_UNSUPPORTED, "nested");

    const char *doubling = "- &0 [a, a]\n";
    for (int i = 0; i < 40; i++) {
        doubling = arena_format(&memory, "%s- &%d [*%d, *%d]\n", doubling, i + 1, i, i);
    }
    assert_fails(read_yaml_text(doubling), PARE_UNSUPPORTED, "stands for more than");
}

static void quoted_text_reads_back_unchanged(void **state) {
    (void)state;
    static const char *const texts[] = {
        "", "null", " a: #b ", "\"'\\", "\x01\x02\x7F", "a\r\nb", "\xC2\x85\xE2\x80\xA8", "caf\xE9",
    };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++) {
        const char *quoted = yaml_quote(texts[i], &memory);
        require(quoted != NULL && strchr(quoted, '\n') == NULL, "text %zu is not one line", i);
        assert_ok(read_yaml_text(quoted));
        assert_int_equal(root->kind, YAML_TEXT);
        assert_string_equal(root->text, texts[i]);
    }
}

static void csv_keeps_text_as_text(void **state) {
    (void)state;
    char text[256] = "";
    csv_writer csv = {.stream = fmemopen(text, sizeof text, "w")};
    for (const char *const *cell = NAMES("", "a b", "a,\"b\"\n", "=1+1", " @x", "-a,");
         *cell != NULL; cell++) {
        csv_write_text(&csv, *cell);
    }
    csv_end_row(&csv);
    csv_write_integer(&csv, -3);
    csv_write_number(&csv, NAN);
    csv_write_number(&csv, -0.25);
    fclose(csv.stream);
    assert_string_equal(text, ",a b,\"a,\"\"b\"\"\n\",'=1+1,' @x,\"'-a,\"\n-3,,-0.25");
}

static void json_takes_any_bytes_and_any_number(void **state) {
    (void)state;
    json_t *object =
        json_pack("{s:[o, o]}", "a", json_text("\xC3\xA9 \xE9 \xFF"), json_finite(NAN));
    assert_string_equal(json_text_at(object, "a.0"), "\xC3\xA9 \xEF\xBF\xBD \xEF\xBF\xBD");
    assert_true(json_is_null(json_at(object, "a.1")));
    assert_null(json_at(object, "a.2.b"));
    json_merge(&object, NULL);
    assert_null(object);
}

static void tables_align_by_the_width_on_screen(void **state) {
    (void)state;
    char text[256] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    text_table table = {0};
    text_table_columns(&table, NAMES("<name", ">n", "<"));
    for (const char *const *cell = NAMES("\xE8\x8A\xB1", "10", "", "a\033b", "2", "x");
         *cell != NULL; cell++) {
        text_table_cell(&table, "%s", *cell);
    }
    text_table_finish(&table, out);
    fclose(out);
    assert_string_equal(text, "name   n\n\xE8\x8A\xB1    10\na b    2  x\n");
}

static void figures_round_into_the_next_unit(void **state) {
    (void)state;
    assert_string_equal(count_text(999).text, "999");
    assert_string_equal(count_text(999700).text, "1.00 M");
    assert_string_equal(bytes_text(46758048).text, "46.8 MB");
    assert_string_equal(milliseconds_text(0.2571).text, "0.257 ms");
    assert_string_equal(duration_text(59.7).text, "1 min 0 s");
    assert_string_equal(duration_text(7500).text, "2 h 5 min");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(yaml_reads_files_as_editors_save_them),
        cmocka_unit_test(yaml_merges_yield_to_own_keys),
        cmocka_unit_test(yaml_errors_give_the_line),
        cmocka_unit_test(yaml_refuses_what_is_past_its_limits),
        cmocka_unit_test(quoted_text_reads_back_unchanged),
        cmocka_unit_test(csv_keeps_text_as_text),
        cmocka_unit_test(json_takes_any_bytes_and_any_number),
        cmocka_unit_test(tables_align_by_the_width_on_screen),
        cmocka_unit_test(figures_round_into_the_next_unit),
    };
    int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
    arena_release(&memory);
    return failure_count;
}
