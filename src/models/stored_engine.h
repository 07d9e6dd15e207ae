/* Engines on disk, which may be encrypted. The runtime by itself reads only plain ones. */
#ifndef PARE_MODELS_STORED_ENGINE_H
#define PARE_MODELS_STORED_ENGINE_H

#include "runtime/engine.h"

bool file_holds_engine(const char *path);

pare_status stored_engine_load(const char *path, pare_engine **out, pare_error *error);

/* The same for a file that may be overwritten while the engine is in use. */
pare_status stored_engine_load_copy(const char *path, pare_engine **out, pare_error *error);

/* Writes the engine atomically; encrypted, if its path asks for that. */
pare_status stored_engine_save(const pare_engine *engine, const char *path, pare_error *error);

#endif
