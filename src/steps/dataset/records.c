/* pare dataset convert --format tfrecord. Fold 0 is for validation, and fold 1 for training. */
#include "base/file.h"
#include "data/tao_records.h"
#include "steps/dataset/actions.h"

pare_status dataset_write_records(step_call *call, const char *scratch, json_t **result,
                                  pare_error *error) {
    static const dataset_split splits[] = {SPLIT_VAL, SPLIT_TRAIN};
    char prefix[PATH_MAX];
    TRY(path_format(prefix, error, "%s/" MADE_FOLDER "/data", scratch));
    record_writer self = {step_text(call, "source"), prefix, ARRAY_COUNT(splits),
                          .shard_count = (size_t)step_integer(call, "shards")};
    json_int_t image_counts[ARRAY_COUNT(splits)];
    for (size_t i = 0; i < ARRAY_COUNT(splits); i++) {
        dataset *data;
        TRY(dataset_open(self.root, &(dataset_options){.split = splits[i], .truth = TRUTH_BOXES},
                         &data, error));
        const pare_status status =
            records_write_fold(&self, data, &(record_fold){i, NULL, dataset_count(data)}, error);
        dataset_free(data);
        TRY(status);
        image_counts[i] = (json_int_t)self.image_count;
    }
    *result = json_pack("{s:{s:I, s:I}, s:I}", "images", "train", image_counts[1], "val",
                        image_counts[0], "skipped", (json_int_t)self.skipped_count);
    return PARE_OK;
}
