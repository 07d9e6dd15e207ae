/* The table of steps. Each is defined in the file of its name. */
#include "steps/table.h"

extern const step_def step_analyze;
extern const step_def step_bench;
extern const step_def step_calibrate;
extern const step_def step_compile;
extern const step_def step_copy;
extern const step_def step_dataset;
extern const step_def step_deploy;
extern const step_def step_evaluate;
extern const step_def step_execute;
extern const step_def step_experiment;
extern const step_def step_export;
extern const step_def step_figures;
extern const step_def step_info;
extern const step_def step_init;
extern const step_def step_kubeflow;
extern const step_def step_optimize;
extern const step_def step_predict;
extern const step_def step_prune;
extern const step_def step_pull;
extern const step_def step_quantize;
extern const step_def step_report;
extern const step_def step_run;
extern const step_def step_serve;
extern const step_def step_train;
extern const step_def step_tune;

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
