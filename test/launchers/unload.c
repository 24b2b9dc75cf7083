/* Closes the library while a unique id is out. Its thread must not outlive its code. */
#include "../clients/check.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tagwire/group.h>
#include <unistd.h>

static int has_other_threads(void)
{
    struct stat tasks;

    CHECK(stat("/proc/self/task", &tasks) == 0);
    return tasks.st_nlink > 3; /* two for the folder, and one for each thread */
}

#define CALL(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void *open_library(void)
{
    void *library = dlopen("libucp.so.0", RTLD_NOW);

    CHECK(library != NULL);
    return library;
}

static tw_unique_id_t make_id_and_close(void)
{
    void *library = open_library();
    tw_unique_id_t id;

    CHECK(CALL(library, tw_unique_id)(NULL, &id) == UCS_OK);
    CHECK(dlclose(library) == 0);
    return id;
}

int main(void)
{
    tw_unique_id_t id = make_id_and_close();
    tw_group_t *group;
    int status;

    CHECK(has_other_threads());
    if (fork() == 0) {
        _exit(CALL(open_library(), tw_group_from_id)(&id, 0, 1, NULL, &group) != UCS_OK);
    }
    CHECK(wait(&status) > 0 && status == 0);
    for (int tries = 0; has_other_threads(); tries++) {
        CHECK(tries < 10000);
        usleep(1000);
    }
    make_id_and_close();
    return 0;
}
