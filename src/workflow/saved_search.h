/* The state of a search, which is a JSON object that is saved after each result. */
#ifndef PARE_WORKFLOW_SAVED_SEARCH_H
#define PARE_WORKFLOW_SAVED_SEARCH_H

#include "data/listing.h"
#include "formats/json.h"

typedef struct saved_search {
    const char *path;
    const char *format;
    int version;
    const char *list_key; /* Of its array of results. */
    text_list inputs;     /* The paths of all that the search reads. */
    bool was_migrated;    /* Set on opening: the saved identity lacked some of the present one. */
} saved_search;

/* Sets *out to the saved state; or to a new one, if there is none or it is to be recreated. Takes
 * over `identity`, an object of all that the results depend on, and refuses a state that had
 * another. With `may_replace` it starts anew instead. */
pare_status saved_search_open(saved_search *kind, json_t *identity, bool recreates,
                              bool may_replace, json_t **out, pare_error *error);

#endif
