/* Small data sets in the scratch folder, and a record of the warnings that they cause. */
#ifndef PARE_TESTS_DATA_FILES_H
#define PARE_TESTS_DATA_FILES_H

#include "data/dataset.h"
#include "support/check.h"

void write_text(const char *name, const char *text);

/* An RGB PNG of noise. */
void write_image(const char *name, int width, int height, uint64_t seed);

/* Takes names apart by '|'. One that ends in '/' is an empty folder, any other an image. */
void write_tree(const char *root, const char *names);

/* root/name/00.png and so on. */
void write_class(const char *root, const char *name, int image_count);

dataset *open_split(const char *root, dataset_split split);

/* Starts recording afresh. */
void warnings_record(void);
int warnings_count(const char *text);

#endif
