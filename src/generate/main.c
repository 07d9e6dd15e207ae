/* pare_generate MANUAL PYTHON_MODULE */
#include "base/file.h"
#include "generate/generate.h"
#include "steps/table.h"

static pare_status write_file(const char *path, void (*write)(const step_def *const *, FILE *),
                              pare_error *error) {
    atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    write(step_table, file.stream);
    return atomic_file_commit(&file, error);
}

int main(int argument_count, char **arguments) {
    pare_error error = {"give the paths of the manual and of the Python module"};
    if (argument_count != 3 || write_file(arguments[1], generate_manual, &error) != PARE_OK ||
        write_file(arguments[2], generate_python, &error) != PARE_OK) {
        fprintf(stderr, "pare_generate: %s\n", error.message);
        return 1;
    }
    return 0;
}
