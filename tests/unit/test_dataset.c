/* Layouts, splits and classes. */
#include "support/data_files.h"

#include <math.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

typedef struct description {
    char text[512];
} description;

/* The class names, and then every label: "cat dog: 0 0 1". Frees the data set. */
static description describe(dataset *data) {
    description out = {0};
    FILE *stream = fmemopen(out.text, sizeof out.text, "w");
    require(stream != NULL, "out of memory");
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        fprintf(stream, "%s%s", i > 0 ? " " : "", dataset_class_names(data)[i]);
    }
    fputc(':', stream);
    for (size_t i = 0; i < dataset_count(data); i++) {
        fprintf(stream, " %d", dataset_label(data, i));
    }
    fclose(stream);
    dataset_free(data);
    return out;
}

static pare_status try_split(const char *root, dataset_split split) {
    dataset *data;
    pare_status status =
        dataset_open(scratch_path(root), &(dataset_options){.split = split}, &data, &test_error);
    dataset_free(data);
    return status;
}

static void folders_are_recognised(void **state) {
    (void)state;
    static const struct {
        const char *root;
        const char *tree;
        dataset_split split;
        const char *expected;
    } cases[] = {
        {"spellings", "TRAIN/a/1.png|TRAIN/b/1.png|Validation/B/1.JPG", SPLIT_VAL, "a b: 1"},
        {"nested", "train/a/x/y/1.png|train/a/2.png|train/b/no extension|valid/a/1.png",
         SPLIT_TRAIN, "a b: 0 0 1"},
        {"clutter",
         "a/1.png|a/._1.png|a/.ipynb_checkpoints/1.png|.git/1.png|__MACOSX/a/1.png|b/1.png",
         SPLIT_ALL, "a b: 0 1"},
        {"class absent from val",
         "train/0/1.png|train/1/1.png|train/2/1.png|train/10/1.png|val/0/1.png|val/2/1.png",
         SPLIT_VAL, "0 1 10 2: 0 3"},
        {"test serves as val", "train/a/1.png|train/b/1.png|test/b/1.png", SPLIT_VAL, "a b: 1"},
        {"unlabelled test", "train/a/1.png|train/a/2.png|train/b/1.png|test/1.png", SPLIT_VAL,
         "a b: 0"},
        {"vehicles", "bus/1.png|train/1.png", SPLIT_ALL, "bus train: 0 1"},
        {"named/val", "a/1.png|a/2.png|b/1.png", SPLIT_VAL, "a b: 0 0 1"},
        {"only val", "val/a/1.png|val/b/1.png", SPLIT_ANY, "a b: 0 1"},
        {"loose", "1.png|2.png|thumbnails/1.png", SPLIT_ANY, ": -1 -1 -1"},
        {"loose splits", "train/1.png|val/1.png", SPLIT_ANY, ": -1 -1"},
        {"accents", "caf\xC3\xA9 noir/1.png|th\xE9/\xFF.png", SPLIT_ALL,
         "caf\xC3\xA9 noir th\xEF\xBF\xBD: 0 1"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        write_tree(cases[i].root, cases[i].tree);
        description found = describe(open_split(cases[i].root, cases[i].split));
        require(strcmp(found.text, cases[i].expected) == 0, "%s: got %s", cases[i].root,
                found.text);
    }
}

static void bad_folders_are_explained(void **state) {
    (void)state;
    static const struct {
        const char *root;
        const char *tree;
        dataset_split split;
        const char *message;
    } cases[] = {
        {"nothing", "a/|b/", SPLIT_ANY, "holds no images"},
        {"no labels", "1.png", SPLIT_TRAIN, "have no labels"},
        {"no test", "a/1.png|b/1.png", SPLIT_TEST, "has no test split"},
        {"no train", "val/a/1.png", SPLIT_TRAIN, "has no train split"},
        {"tiny", "a/1.png|b/1.png", SPLIT_VAL, "too few images"},
        {"wrapped", "photos/a/1.png|photos/b/1.png", SPLIT_TRAIN, "holds one class, 'photos'"},
        {"empty", "train/a/1.png|train/b/1.png|val/a/1.png|val/b/", SPLIT_VAL, "'b' is empty"},
        {"twice", "val/a/1.png|valid/a/1.png", SPLIT_VAL, "are both the val split"},
        {"typo", "train/cat/1.png|train/dog/1.png|val/dgo/1.png", SPLIT_VAL, "nearest is 'dog'"},
        {"alike", "\xE8/1.png|\xE9/1.png", SPLIT_ALL, "two classes called"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        write_tree(cases[i].root, cases[i].tree);
        assert_fails(try_split(cases[i].root, cases[i].split), PARE_BAD_FILE, cases[i].message);
    }
    assert_fails(try_split("absent", SPLIT_ANY), PARE_IO_ERROR, "absent");
}

static void other_files_and_looping_links_are_ignored(void **state) {
    (void)state;
    write_tree("links", "a/1.png|b/1.png");
    write_text("links/a/Thumbs.db", "x");
    write_text("links/a/notes.txt", "BMW cars, photographed in the rain");
    assert_int_equal(symlink("..", scratch_path("links/a/up")), 0);
    assert_int_equal(symlink(".", scratch_path("links/a/self")), 0);
    assert_int_equal(symlink("../a/1.png", scratch_path("links/b/2.png")), 0);
    assert_string_equal(describe(open_split("links//", SPLIT_ALL)).text, "a b: 0 1 1");
}

static void labels_follow_the_models_names(void **state) {
    (void)state;
    write_tree("numbers", "val/0/1.png|val/2/1.png|val/10/1.png");
    dataset_options options = {
        .split = SPLIT_VAL, .class_names = (const char *[]){"0", "1", "2", "10"}, .class_count = 4};
    dataset *data;
    assert_ok(dataset_open(scratch_path("numbers"), &options, &data, &test_error));
    assert_string_equal(describe(data).text, "0 1 2 10: 0 3 2");

    options.class_count = 3;
    assert_fails(dataset_open(scratch_path("numbers"), &options, &data, &test_error), PARE_BAD_FILE,
                 "the class '10'");
}

static void labels_file_gives_the_order(void **state) {
    (void)state;
    write_tree("listed", "val/a/1.png|val/c d/1.png");
    write_text("listed/Labels.txt", "\xEF\xBB\xBF"
                                    "c d \r\n\r\nb\r\na");
    assert_string_equal(describe(open_split("listed", SPLIT_VAL)).text, "c d b a: 2 0");
    write_text("listed/Labels.txt", "a\nb\n");
    assert_fails(try_split("listed", SPLIT_VAL), PARE_BAD_FILE, "Labels.txt");
}

/* One bit for each image of a class, by the number in its name. */
static uint64_t members_of(const char *root, dataset_split split, int32_t label) {
    dataset *data = open_split(root, split);
    uint64_t members = 0;
    for (size_t i = 0; i < dataset_count(data); i++) {
        char path[PATH_MAX];
        dataset_sample_name(data, i, path, sizeof path);
        const char *name = basename(path);
        members |= (uint64_t)(dataset_label(data, i) == label)
                   << ((name[0] - '0') * 10 + name[1] - '0');
    }
    dataset_free(data);
    return members;
}

static void held_out_split_is_stratified_and_stable(void **state) {
    (void)state;
    write_class("one", "a", 40);
    write_class("one", "b", 10);
    uint64_t held_out = members_of("one", SPLIT_VAL, 0);
    assert_int_equal(__builtin_popcountll(held_out), 8);
    assert_int_equal(__builtin_popcountll(members_of("one", SPLIT_VAL, 1)), 2);
    assert_int_equal(members_of("one", SPLIT_TRAIN, 0), ~held_out & ((1ULL << 40) - 1));

    /* Were this to change, models of earlier releases would be validated on their training set. */
    assert_int_equal(held_out, 0x4028406202);

    write_class("moved/train", "a", 40);
    write_class("moved/train", "c", 3);
    assert_int_equal(members_of("moved", SPLIT_VAL, 0), held_out);
    write_class("one", "a", 41);
    assert_true(__builtin_popcountll(members_of("one", SPLIT_VAL, 0) ^ held_out) <= 2);
}

static void write_idx(const char *name, const uint8_t *bytes, size_t size) {
    write_text(name, "");
    gzFile file = gzopen(scratch_path(name), path_has_extension(name, ".gz") ? "wb" : "wbT");
    assert_int_equal(gzwrite(file, bytes, (unsigned)size), size);
    assert_int_equal(gzclose(file), Z_OK);
}

static void idx_files_packed_or_not(void **state) {
    (void)state;
    static const uint8_t images[] = {0, 0, 8, 3, 0, 0, 0, 3, 0, 0, 0,
                                     1, 0, 0, 0, 2, 1, 2, 3, 4, 5, 6};
    static const uint8_t labels[] = {0, 0, 8, 1, 0, 0, 0, 3, 2, 0, 1};
    write_idx("idx/train-images-idx3-ubyte", images, sizeof images);
    assert_fails(try_split("idx", SPLIT_TRAIN), PARE_BAD_FILE, "IDX file of labels");
    write_idx("idx/train-images-idx3-ubyte.gz", images, sizeof images);
    write_idx("idx/train-labels-idx1-ubyte.gz", labels, sizeof labels);
    write_idx("idx/t10k-images.idx3-ubyte.gz", images, sizeof images);
    write_idx("idx/t10k-labels.idx1-ubyte", labels, sizeof labels);
    for (int split = 0; split < SPLIT_COUNT; split++) {
        dataset *data = open_split("idx", split);
        sample item = {0};
        bool is_broken;
        assert_ok(dataset_read(data, 2, &item, &is_broken, &test_error));
        assert_true(item.picture.width == 2 && item.picture.height == 1 && item.label == 1);
        assert_memory_equal(item.picture.pixels, "\5\6", 2);
        sample_release(&item);
        assert_string_equal(describe(data).text, "0 1 2: 2 0 1");
    }
    write_text("idx/labels.txt", "shirt\ncoat\nbag\n");
    assert_string_equal(describe(open_split("idx", SPLIT_VAL)).text, "shirt coat bag: 2 0 1");

    dataset_summary summary;
    assert_ok(dataset_summarize(scratch_path("idx"), TRUTH_NONE, &summary, &test_error));
    assert_int_equal(summary.channels, 1);
    assert_float_equal(summary.mean[0], 3.5, 1e-6);
    assert_float_equal(summary.deviation[2], sqrt(35.0 / 12), 1e-6);
    dataset_summary_release(&summary);

    write_idx("idx/t10k-labels.idx1-ubyte", (const uint8_t[]){0, 0, 8, 1, 0, 0, 0, 1, 0}, 9);
    assert_fails(try_split("idx", SPLIT_TEST), PARE_BAD_FILE, "1 labels for the 3 images");
    write_idx("idx/t10k-images.idx3-ubyte.gz", images, sizeof images - 1);
    assert_fails(try_split("idx", SPLIT_TEST), PARE_BAD_FILE, "cut off");
    write_idx("idx/train-images-idx3-ubyte", images, sizeof images - 1);
    assert_fails(try_split("idx", SPLIT_TRAIN), PARE_BAD_FILE, "cut off");
}

static void summary_describes_the_images(void **state) {
    (void)state;
    write_class("summary", "a", 15);
    write_class("summary", "b", 10);
    dataset_summary summary;
    assert_ok(dataset_summarize(scratch_path("summary"), TRUTH_NONE, &summary, &test_error));
    assert_string_equal(summary.layout, "class folders");
    assert_memory_equal(summary.image_counts, ((size_t[]){20, 5, 0}), sizeof summary.image_counts);
    assert_string_equal(summary.class_names[1], "b");
    assert_true(summary.width == 14 && summary.height == 10 && summary.channels == 3);
    assert_float_equal(summary.mean[1], 127.5, 5);
    assert_float_equal(summary.deviation[1], 256 / sqrt(12), 3);
    dataset_summary_release(&summary);
}

static void files_and_folders_for_prediction(void **state) {
    (void)state;
    write_tree("predict", "one.png|many/a/1.png|many/2.png|none/");
    const char *paths[] = {scratch_path("predict/one.png"), scratch_path("predict/many/"),
                           scratch_path("predict/none")};
    dataset *data;
    assert_ok(dataset_open_images(paths, 2, false, &data, &test_error));
    assert_string_equal(describe(data).text, ": -1 -1 -1");
    assert_fails(dataset_open_images(paths, 3, false, &data, &test_error), PARE_BAD_FILE,
                 "none' holds no images");
}

static void paths_outside_the_folder_are_listed(void **state) {
    (void)state;
    write_tree("far", "images/train/1.png|images/val/1.png|images/val/unlisted.png");
    write_text("far/labels/train/1.txt", "0 0.5 0.5 0.5 0.5");
    write_text("far/labels/val/1.txt", "0 0.5 0.5 0.5 0.5");
    write_text("near/data.yaml", "train: ../far/images/train\nval: val.txt\nnc: 1");
    write_text("near/val.txt", "./../far/images/val/1.png");
    static const char *const expected[] = {"far/images/train", "far/labels/train",
                                           "far/images/val/1.png", "far/labels/val/1.txt"};
    arena memory = {0};
    text_list found = {0};
    assert_ok(dataset_outside_paths(scratch_path("near"), &memory, &found, &test_error));
    assert_ok(dataset_outside_paths(scratch_path("far"), &memory, &found, &test_error));
    assert_int_equal(found.count, ARRAY_COUNT(expected));
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        require(path_is_same_file(found.items[i], scratch_path(expected[i])), "%s: got %s",
                expected[i], found.items[i]);
    }
    arena_release(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(folders_are_recognised),
        cmocka_unit_test(bad_folders_are_explained),
        cmocka_unit_test(other_files_and_looping_links_are_ignored),
        cmocka_unit_test(labels_follow_the_models_names),
        cmocka_unit_test(labels_file_gives_the_order),
        cmocka_unit_test(held_out_split_is_stratified_and_stable),
        cmocka_unit_test(idx_files_packed_or_not),
        cmocka_unit_test(summary_describes_the_images),
        cmocka_unit_test(files_and_folders_for_prediction),
        cmocka_unit_test(paths_outside_the_folder_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
