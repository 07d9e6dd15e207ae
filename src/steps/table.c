/* The table of steps. Each is defined in the file of its name. */
#include "steps/table.h"

extern const step_def step_analyze, step_bench, step_calibrate, step_compile, step_copy,
    step_dataset, step_deploy, step_evaluate, step_execute, step_experiment, step_export,
    step_figures, step_info, step_init, step_kubeflow, step_optimize, step_predict, step_prune,
    step_pull, step_quantize, step_report, step_run, step_serve, step_train, step_tune;

const step_def *const step_table[] = {
    &step_optimize, &step_init,    &step_run,     &step_tune,   &step_experiment, &step_kubeflow,
    &step_dataset,  &step_pull,    &step_train,   &step_prune,  &step_export,     &step_calibrate,
    &step_quantize, &step_compile, &step_predict, &step_deploy, &step_serve,      &step_evaluate,
    &step_analyze,  &step_bench,   &step_report,  &step_info,   &step_execute,    &step_figures,
    &step_copy,     NULL,
};

const step_heading step_headings[] = {
    {&step_optimize, "Do the whole job"},
    {&step_dataset, "Get data and a model"},
    {&step_prune, "Make it small and fast"},
    {&step_predict, "Put it to work"},
    {&step_evaluate, "Measure it"},
    {&step_execute, "Other steps for pipelines"},
    {0},
};
