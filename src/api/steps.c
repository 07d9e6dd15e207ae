/* The functions of pare/pare.h that go with steps. */
#include "pare/pare.h"

#include "api/steps.h"
#include "base/cancel.h"
#include "base/log.h"
#include "formats/text.h"
#include "steps/table.h"
#include "workflow/call.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t step_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t handler_lock = PTHREAD_MUTEX_INITIALIZER;
static pare_log_handler *log_handler;

pare_status library_call_begin(library_call *self, const char *options, pare_error *error) {
    *self = (library_call){.plain = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    if (self->plain == (locale_t)0) {
        return error_out_of_memory(error);
    }
    self->previous = uselocale(self->plain);
    json_error_t cause;
    self->options = json_loads(options == NULL ? "{}" : options, JSON_REJECT_DUPLICATES, &cause);
    if (!json_is_object(self->options)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the options are no JSON object: %s",
                         self->options == NULL ? cause.text : "they are a list");
    }
    return PARE_OK;
}

void library_call_end(library_call *self) {
    json_decref(self->options);
    if (self->plain != (locale_t)0) {
        uselocale(self->previous);
        freelocale(self->plain);
    }
}

static pare_status run_named(const char *name, json_t *options, char **result_text,
                             pare_error *error) {
    json_t *result = NULL;
    pare_status status = step_run_json(step_table, name, options, &result, error);
    if (result != NULL && result_text != NULL) {
        *result_text = json_write(result, JSON_STYLE);
        status = *result_text == NULL && status == PARE_OK ? error_out_of_memory(error) : status;
    }
    json_decref(result);
    return status;
}

pare_status pare_step_run(const char *name, const char *options, char **result, pare_error *error) {
    if (result != NULL) {
        *result = NULL;
    }
    if (name == NULL) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the step's name is NULL");
    }
    library_call entry;
    pare_status status = library_call_begin(&entry, options, error);
    if (status == PARE_OK) {
        pthread_mutex_lock(&step_lock);
        cancel_clear();
        status = run_named(name, entry.options, result, error);
        pthread_mutex_unlock(&step_lock);
    }
    library_call_end(&entry);
    return status;
}

void pare_text_free(char *text) {
    free(text);
}

void pare_step_cancel(void) {
    cancel_request();
}

static void pass_message(void *user, log_level level, const char *text) {
    char *printable = text_to_printable(text);
    log_handler(user, level == LOG_WARNING ? PARE_LOG_WARNING : PARE_LOG_NOTE,
                printable == NULL ? "out of memory" : printable);
    free(printable);
}

void pare_log_set_handler(pare_log_handler *handler, void *user) {
    pthread_mutex_lock(&handler_lock);
    /* Once the sink is off, no thread is reading log_handler. */
    log_set_sink(NULL);
    log_handler = handler;
    log_set_sink(&(log_sink){.message = handler == NULL ? NULL : pass_message, .user = user});
    pthread_mutex_unlock(&handler_lock);
}
