/* JPEG, through libjpeg. */
#include "data/decoders/decoder.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about ten. Each one costs a pass over the whole image. */
#define SCAN_LIMIT 200

typedef struct jpeg_job {
    struct jpeg_decompress_struct decoder; /* First, as libjpeg's callbacks get its address. */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    pare_error *error;
    bool has_ended;
} jpeg_job;

static _Noreturn void give_up(j_common_ptr decoder, const char *cause) {
    jpeg_job *job = (jpeg_job *)decoder;
    error_format(job->error, "%s", job->has_ended ? "the JPEG is cut off" : cause);
    longjmp(job->escape, 1);
}

static void on_error(j_common_ptr decoder) {
    char cause[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, cause);
    give_up(decoder, cause);
}

/* libjpeg only warns about missing pixels, and paints them grey. Some cameras leave out just the
 * end marker, which loses nothing when a single Huffman scan is whole. */
static void on_message(j_common_ptr decoder, int level) {
    jpeg_job *job = (jpeg_job *)decoder;
    int code = level < 0 ? decoder->err->msg_code : 0;
    job->has_ended |= code == JWRN_JPEG_EOF;
    bool has_more_scans = job->decoder.progressive_mode || job->decoder.arith_code ||
                          job->decoder.comps_in_scan != job->decoder.num_components;
    if (code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC || (job->has_ended && has_more_scans)) {
        on_error(decoder);
    }
}

static void on_progress(j_common_ptr decoder) {
    if (((jpeg_job *)decoder)->decoder.input_scan_number > SCAN_LIMIT) {
        give_up(decoder, "the JPEG has too many scans");
    }
}

/* The inks are stored inverted, as Adobe's programs write them and Pillow assumes. */
static void rgb_of_inks(const uint8_t *inks, size_t count, uint8_t *rgb) {
    for (size_t x = 0; x < count; x++, inks += 4) {
        for (int c = 0; c < 3; c++) {
            *rgb++ = (uint8_t)((inks[c] * inks[3] + 127) / 255);
        }
    }
}

static int find_orientation(const struct jpeg_decompress_struct *decoder) {
    for (jpeg_saved_marker_ptr at = decoder->marker_list; at != NULL; at = at->next) {
        if (at->data_length > 4 && memcmp(at->data, "Exif", 4) == 0) {
            return exif_orientation(at->data, at->data_length);
        }
    }
    return 0;
}

static pare_status read_pixels(j_decompress_ptr decoder, image *out, pare_error *error) {
    bool has_inks = decoder->out_color_space == JCS_CMYK;
    if (!has_inks && decoder->out_color_space != JCS_GRAYSCALE) {
        decoder->out_color_space = JCS_RGB;
    }
    TRY(image_reserve(out, decoder->image_width, decoder->image_height,
                      decoder->out_color_space == JCS_GRAYSCALE ? 1 : 3, error));
    jpeg_start_decompress(decoder);
    JSAMPARRAY inks = !has_inks ? NULL
                                : decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                                             4 * decoder->output_width, 1);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = out->pixels + decoder->output_scanline * image_as_view(out).row_bytes;
        jpeg_read_scanlines(decoder, has_inks ? inks : &row, 1);
        if (has_inks) {
            rgb_of_inks(inks[0], decoder->output_width, row);
        }
    }
    return PARE_OK;
}

static pare_status run_job(jpeg_job *job, const uint8_t *data, size_t size, image *out,
                           int *orientation) {
    if (setjmp(job->escape) != 0) {
        return PARE_BAD_FILE;
    }
    jpeg_create_decompress(&job->decoder);
    job->decoder.progress = &job->progress;
    jpeg_mem_src(&job->decoder, data, size);
    jpeg_save_markers(&job->decoder, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&job->decoder, TRUE);
    *orientation = find_orientation(&job->decoder);
    return read_pixels(&job->decoder, out, job->error);
}

pare_status decode_jpeg(const uint8_t *data, size_t size, image *out, int *orientation,
                        pare_error *error) {
    jpeg_job job = {.progress.progress_monitor = on_progress, .error = error};
    job.decoder.err = jpeg_std_error(&job.errors);
    job.errors.error_exit = on_error;
    job.errors.emit_message = on_message;
    pare_status status = run_job(&job, data, size, out, orientation);
    jpeg_destroy_decompress(&job.decoder);
    return status;
}
