/* What the parts of tagwire-run offer each other. A function that fails ends the process. */
#ifndef TAGWIRE_RUN_H
#define TAGWIRE_RUN_H

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* As in env(1). */
enum { OWN_FAILURE = 125, CANNOT_RUN = 126, NOT_FOUND = 127, SIGNALLED = 128 };

/* environment.c */
void set_variable(const char *name, const char *value);
void prepare_environment(void);

/* signals.c. The caller has blocked every signal. Returns the child's wait status. */
int pass_signals_until_end(pid_t child, char **own_arguments);
/* Ends this process by that signal, or else returns the status that a shell would show. */
int die_of(int number);

#endif
