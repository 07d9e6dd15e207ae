/* Shows the library's notes, warnings and progress on standard error. */
#ifndef PARE_CLI_CONSOLE_H
#define PARE_CLI_CONSOLE_H

/* Becomes the log sink. Draws bars on a terminal, and writes occasional lines elsewhere. */
void console_install(void);

/* Takes down a bar that a job left standing, before other text is written. */
void console_clear(void);

#endif
