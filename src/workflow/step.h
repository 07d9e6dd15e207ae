/* A step is declared once. The command line, --help, pipeline files, the cache key and the C
 * interface all derive from the declaration. For example:
 *
 *     static const step_option options[] = {
 *         REQUIRED_ARGUMENT("model", OPTION_INPUT, "an ONNX file"),
 *         {.name = "output", .letter = 'o', .type = OPTION_OUTPUT, .is_required = true,
 *          .file_name = "model.onnx", .help = "the file to write"},
 *         {.name = "rounds", .type = OPTION_INTEGER, .min = 1, .fallback = "3", .help = "..."},
 *         {0},
 *     };
 *     const step_def step_polish = {.name = "polish", .version = 1, .summary = "...",
 *         .options = options, .run = polish_run, .render = polish_render, .is_cacheable = true};
 */
#ifndef PARE_WORKFLOW_STEP_H
#define PARE_WORKFLOW_STEP_H

#include "base/arena.h"
#include "base/error.h"
#include "formats/json.h"
#include "jobs/optional.h"

#include <stdio.h>

/* An input called "model", "compare" or "teacher" also takes a name on the hub. The step sees the
 * path of the pulled model. */
typedef enum option_type {
    OPTION_FLAG, /* --name, --no-name, or --name=true. */
    OPTION_INTEGER,
    OPTION_NUMBER,
    OPTION_TEXT,
    OPTION_CHOICE,
    OPTION_INPUT,         /* A file or folder, which must exist. */
    OPTION_MODEL,         /* An input, or else the name of a built-in architecture. */
    OPTION_INPUT_OR_NAME, /* An input if it exists, or else any text. */
    OPTION_OUTPUT,        /* A file or folder. Refused when it is one of the inputs. */
} option_type;

typedef struct step_option {
    const char *name; /* Such as "batch-size". */
    const char *help; /* A phrase. --help appends the choices, the range and the default. */

    /* The default, as a user would type it; or NULL. */
    const char *fallback;

    /* For numbers. min is 0 unless set; a max of 0 sets no upper bound, though an integer is then
     * held to INT32_MAX. */
    double min;
    double max;

    const char *const *choices; /* NAMES(...) */
    const char *const *aliases; /* For the TAO front end: whole words, such as "-pth". */

    /* For an output: its name in the step's folder, when a pipeline gives no path. Without one,
     * a pipeline writes this output only when asked to. */
    const char *file_name;

    option_type type;
    char letter; /* 'o' gives -o. */
    bool excludes_min;
    bool excludes_max;
    bool is_positional; /* In the order of declaration. --name works too. */
    bool is_list;       /* May be repeated; a positional list takes all remaining arguments.
                           Numbers may also be joined by commas. */
    bool is_required;
    bool is_secret;         /* Never shown or stored, and outside the cache key. */
    bool is_outside_key;    /* Does not change what the step makes. */
    bool is_working_folder; /* In a pipeline, by default the pipeline file's. */
    bool is_verbatim;       /* An output whose bytes are a copy, or another program's. */
    bool is_shared; /* An output that others add to. The step's part is its result's "path". */
} step_option;

/* The row of an option that must be given, and needs no name on the command line. */
#define REQUIRED_ARGUMENT(title, kind, description)                                                \
    {                                                                                              \
        .name = (title), .type = (kind), .is_positional = true, .is_required = true,               \
        .help = (description)                                                                      \
    }

/* One use of a step: the values of its options. */
typedef struct step_call step_call;

/* What a step does with the other ranks of a job under mpirun. */
typedef enum rank_use {
    RANKS_UNUSED,
    RANKS_SHARE,  /* All of them run it, as ranks/ranks.h says. */
    RANKS_WITHIN, /* Rank 0 runs it, and it may run steps that all share. */
} rank_use;

typedef struct step_def {
    const char *name;
    int version;         /* Raise it when the same options come to give other outputs. */
    const char *summary; /* One line, without a full stop. */
    const char *example; /* The arguments of a typical use, none with a space. */

    /* Ends with {0}. Every step also has "threads" and "key". */
    const step_option *options;

    /* Optional. Refuses combinations of options, with PARE_INVALID_ARGUMENT. A pipeline calls it
     * before any step runs, so it must not open the inputs. */
    pare_status (*check)(const step_call *call, pare_error *error);

    /* Sets *result to a JSON object; a NULL there counts as out of memory, so `*result =
     * json_pack(...)` needs no check. A result that is set along with a failure is still shown.
     * PARE_INVALID_ARGUMENT becomes exit status 2, any other failure 1. */
    pare_status (*run)(step_call *call, json_t **result, pare_error *error);

    /* Writes text for people, from the result alone. */
    void (*render)(const json_t *result, FILE *out);

    /* NAMES(...) of the result's keys that later steps of a pipeline may refer to; or NULL. */
    const char *const *result_keys;

    /* Optional: the option that names the model file of which the result gives accuracy, params,
     * macs, file_bytes or latency_ms. Those figures go into that file's row of a run's final table.
     */
    const char *measured_option;

    /* Optional: a flag that a pipeline sets when an earlier attempt was cut short. A step that goes
     * on from earlier work also has the flag "recreate", which a pipeline sets when it must not. */
    const char *resume_option;

    /* Optional, for a step whose output is a file in some calls: whether it is a folder in this
     * one. */
    bool (*writes_folder)(const step_call *call);

    rank_use ranks;

    /* Optional, with RANKS_SHARE: whether rank 0 runs this call alone after all. */
    bool (*runs_alone)(const step_call *call);

    bool resumes_by_itself;  /* From what it finds in its output, with no such flag. */
    bool is_cacheable;       /* A pipeline may skip it when nothing has changed. */
    bool touches_any_file;   /* It may read and write more than its options say, and so is skipped
                                only if it is given outputs. */
    bool depends_on_threads; /* The thread count belongs in the cache key, as for a timing. */
    bool depends_on_cpu;     /* It times, tunes or builds for this kind of CPU. */
    bool is_command_only;    /* Cannot be part of a pipeline. */
} step_def;

/* Reading options. Values were checked already; a name that is not declared is a bug. An option
 * with neither a value nor a default gives false, 0 or NULL. */

bool step_declares(const step_call *call, const char *name);

/* Whether the user gave it, rather than leave it at its default. */
bool step_given(const step_call *call, const char *name);

bool step_flag(const step_call *call, const char *name);
int64_t step_integer(const step_call *call, const char *name);
double step_number(const step_call *call, const char *name);

/* For text, choices and paths. Lasts as long as the call. */
const char *step_text(const step_call *call, const char *name);

/* The index into the option's choices, or -1 when it has no value. */
int step_choice(const step_call *call, const char *name);

/* Returns how many items a list has. */
size_t step_list(const step_call *call, const char *name, const char *const **items);
double step_list_number(const step_call *call, const char *name, size_t index);

/* Fails with "--NAME needs NEED" if one of these options was given. */
pare_status step_refuse_unused(const step_call *call, const char *const *names, const char *need,
                               pare_error *error);

/* --threads, or else this rank's share of the cores: at least 1. */
int step_threads(const step_call *call);

/* For a step that finds earlier work which does not fit this call: whether it is to start afresh
 * instead of refusing. That is so in a pipeline, for work that the pipeline itself left. */
bool step_may_replace_work(const step_call *call);

/* Whether one of its inputs is an encrypted model or engine, and there is a key. Files that derive
 * from it must then be encrypted, unless the user names them. */
bool step_reads_encrypted(const step_call *call);

/* The paths that the call reads, which its job must not replace. */
text_span step_inputs(const step_call *call);

/* For a step that runs others: all that there are, up to a NULL. */
const step_def *const *step_peers(const step_call *call);

/* Memory that is released after the step has run. */
arena *step_memory(step_call *call);

#endif
