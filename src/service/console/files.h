/* The files of web/, which cmake/Embed.cmake compiles in. The list ends in one with no name. */
#ifndef SERVICE_CONSOLE_FILES_H
#define SERVICE_CONSOLE_FILES_H

#include <stddef.h>

typedef struct {
    const char *name;
    const unsigned char *data;
    size_t size;
} embedded_file;

extern const embedded_file embedded_files[];

#endif
