/* Turns a split's own class numbers into those of a model, or of the whole data set. */
#ifndef PARE_DATA_CLASSES_H
#define PARE_DATA_CLASSES_H

#include "data/layouts/layout.h"

/* Sets the class names and relabels the entries, which came from `source`. The order is that of
 * the options' names, or else of the folder's labels file, or else of the classes of `reference`.
 */
pare_status dataset_match_classes(dataset *data, const folder_listing *top,
                                  const split_source *source, const split_source *reference,
                                  const dataset_options *options, pare_error *error);

#endif
