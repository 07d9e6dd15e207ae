/* Writes JSON values as YAML, for people to read. */
#ifndef PARE_FORMATS_YAML_WRITE_H
#define PARE_FORMATS_YAML_WRITE_H

#include "formats/json.h"

/* Writes each item of the array as a document, atomically. NULL counts as out of memory. */
pare_status yaml_save_documents(const json_t *documents, const char *path, pare_error *error);

#endif
