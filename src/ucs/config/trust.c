#include <ucs/config/trust.h>

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A FIFO would otherwise hold up the open until somebody writes to it. */
enum { READ_FLAGS = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY };

/* For one user or group. A group that does not fit has many members. */
enum { ENTRY_BYTES = 4096 };

static bool is_trusted_user(uid_t user)
{
    return user == geteuid() || user == 0;
}

/* Systems with a umask of 002 give each user a primary group of the same name, with nobody else. */
static bool has_private_group(const struct stat *file)
{
    char user_text[ENTRY_BYTES];
    char group_text[ENTRY_BYTES];
    struct passwd user_entry;
    struct group group_entry;
    struct passwd *user = NULL;
    struct group *group = NULL;

    getpwuid_r(file->st_uid, &user_entry, user_text, sizeof(user_text), &user);
    getgrgid_r(file->st_gid, &group_entry, group_text, sizeof(group_text), &group);
    if (user == NULL || group == NULL || user->pw_gid != file->st_gid ||
        strcmp(user->pw_name, group->gr_name) != 0) {
        return false;
    }
    for (char **member = group->gr_mem; *member != NULL; member++) {
        if (strcmp(*member, user->pw_name) != 0) {
            return false;
        }
    }
    return true;
}

/* With an access control list, the group's bits are the most that any of its entries allows. */
static bool has_access_list(int fd)
{
    return fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0;
}

/* The user's own folder of that name passes, so that reading it gives the usual error. */
static bool is_trusted_file(int fd, ucs_reason_t *doubt)
{
    struct stat file;

    if (fstat(fd, &file) != 0) {
        return false;
    }
    if (!is_trusted_user(file.st_uid)) {
        ucs_reason_set(doubt, "it belongs to user %u, who is neither you nor root", file.st_uid);
    } else if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode)) {
        ucs_reason_set(doubt, "it is not a regular file");
    } else if (file.st_mode & S_IWOTH) {
        ucs_reason_set(doubt, "everyone can write to it (chmod go-w mends that)");
    } else if ((file.st_mode & S_IWGRP) && has_access_list(fd)) {
        ucs_reason_set(doubt, "its access control list may let others write to it (chmod g-w "
                              "mends that)");
    } else if ((file.st_mode & S_IWGRP) && !has_private_group(&file)) {
        ucs_reason_set(doubt, "group %u can write to it (chmod g-w mends that)", file.st_gid);
    }
    return doubt->text[0] == '\0';
}

static void close_keeping_errno(int fd)
{
    int error = errno;

    close(fd);
    errno = error;
}

/*
 * Another user's link could point at any of our own files. The owner and the target are read from
 * one descriptor, so the link cannot be exchanged in between.
 */
static int open_through_link(const char *path, ucs_reason_t *doubt)
{
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    char target[PATH_MAX] = "";
    struct stat link;
    bool is_read;

    if (fd < 0) {
        return -1;
    }
    is_read = fstat(fd, &link) == 0 && readlinkat(fd, "", target, sizeof(target) - 1) > 0;
    close_keeping_errno(fd);
    if (is_read && !is_trusted_user(link.st_uid)) {
        ucs_reason_set(doubt, "it is a symbolic link of user %u, who is neither you nor root",
                       link.st_uid);
        return -1;
    }
    return is_read ? open(target, READ_FLAGS) : -1;
}

FILE *ucs_open_trusted(const char *path, ucs_reason_t *doubt)
{
    int fd = open(path, READ_FLAGS | O_NOFOLLOW);
    FILE *file;

    doubt->text[0] = '\0';
    if (fd < 0 && errno == ELOOP) {
        fd = open_through_link(path, doubt);
    }
    file = fd >= 0 && is_trusted_file(fd, doubt) ? fdopen(fd, "r") : NULL;
    if (fd >= 0 && file == NULL) {
        close_keeping_errno(fd);
    }
    return file;
}
