/* Targets for files of numbers. */
#include "data/image.h"
#include "formats/idx.h"
#include "formats/npy.h"
#include "formats/pytorch.h"
#include "formats/safetensors.h"
#include "fuzz/targets.h"

#include <string.h>

static void touch_tensors(tensor_file *file) {
    for (size_t i = 0; i < file->tensor_count; i++) {
        const named_tensor *entry = &file->tensors[i];
        fuzz_touch(entry->name, strlen(entry->name));
        fuzz_touch(entry->value.data, tensor_bytes(&entry->value));
    }
    tensor_file_release(file);
}

void fuzz_safetensors(const uint8_t *data, size_t size) {
    tensor_file file;
    safetensors_read(fuzz_file("model.safetensors", data, size), &file, &(pare_error){""});
    touch_tensors(&file);
}

void fuzz_pytorch(const uint8_t *data, size_t size) {
    tensor_file file;
    pytorch_read(fuzz_file("model.pth", data, size), &file, &(pare_error){""});
    touch_tensors(&file);
}

void fuzz_npy(const uint8_t *data, size_t size) {
    npy_file file;
    if (npy_read(fuzz_file("array.npy", data, size), &file, &(pare_error){""}) == PARE_OK) {
        fuzz_touch(file.array.data, tensor_bytes(&file.array));
    }
    npy_release(&file);
}

void fuzz_idx(const uint8_t *data, size_t size) {
    const bool is_packed = size > 0 && data[0] == 0x1F;
    idx_file file;
    if (idx_read(fuzz_file(is_packed ? "images-ubyte.gz" : "images-ubyte", data, size), &file,
                 &(pare_error){""}) == PARE_OK) {
        size_t count = 1;
        for (int axis = 0; axis < file.rank; axis++) {
            count *= file.dims[axis];
        }
        fuzz_touch(file.data, count);
    }
    idx_release(&file);
}

void fuzz_image(const uint8_t *data, size_t size) {
    image picture = {0};
    if (image_decode(data, size, &picture, &(pare_error){""}) == PARE_OK) {
        fuzz_touch(picture.pixels, image_bytes(&picture));
    }
    if (size > 0 && data[0] == 0x89 &&
        image_load_indices(fuzz_file("mask.png", data, size), &picture, NULL) == PARE_OK) {
        fuzz_touch(picture.pixels, image_bytes(&picture));
    }
    image_release(&picture);
}
