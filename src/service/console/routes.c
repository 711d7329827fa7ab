#include "routes.h"

#include "files.h"

#define JSON "application/json"

static const struct {
    const char *path, *type;
    http_handler *write;
} handlers[] = {
    {"/healthz", PLAIN_TEXT, handle_health},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", handle_metrics},
    {"/api/survey", JSON, handle_survey},
    {"/api/channels", JSON, handle_channels},
    {"/api/groups", JSON, handle_groups},
    {"/api/channel", JSON, handle_channel},
    {"/api/messages", JSON, handle_messages},
    {"/api/latest", JSON, handle_latest},
    {"/api/scheduled", JSON, handle_scheduled},
    {"/api/caller", JSON, handle_caller},
    {"/api/projections", JSON, handle_projections},
    {"/api/actors", JSON, handle_actors},
};

static const char *type_of_file(const char *name) {
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < sizeof types / sizeof *types; i++)
        if (strcmp(extension, types[i][0]) == 0) return types[i][1];
    return PLAIN_TEXT;
}

bsk_err route(const char *path, const http_request *request, bsk_buffer *body, const char **type) {
    for (size_t i = 0; i < sizeof handlers / sizeof *handlers; i++) {
        if (strcmp(path, handlers[i].path) != 0) continue;
        *type = handlers[i].type;
        return handlers[i].write(request, body);
    }
    if (strcmp(path, "/") == 0) path = "/index.html";
    for (const embedded_file *file = embedded_files; file->name; file++) {
        if (strcmp(path, file->name) != 0) continue;
        *type = type_of_file(path);
        return bsk_buffer_append(body, NULL, (bsk_bytes){file->data, file->size});
    }
    return bsk_fail(BSK_ENOTFOUND, "there is no such page");
}
