/* What torch.save writes: a zip archive, or the plain stream of PyTorch 1.5 and before. */
#ifndef PARE_FORMATS_PYTORCH_H
#define PARE_FORMATS_PYTORCH_H

#include "formats/tensor_file.h"

/* By its first bytes. */
bool file_is_pytorch(const char *path);

/* Finds the tensors in a dictionary or a whole module. Those in nested ones get dotted names, such
 * as "state_dict.conv1.weight". The settings that are saved with them, such as "args.model", become
 * properties: a text as it is, and a number or a short list of numbers as JSON. On failure *out is
 * left as {0}. */
pare_status pytorch_read(const char *path, tensor_file *out, pare_error *error);

#endif
