#include "routes.h"

#include "files.h"

#define JSON "application/json"

static const struct {
    const char *path, *type;
    answer *write;
} answers[] = {
    {"/healthz", PLAIN_TEXT, answer_health},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", answer_metrics},
    {"/api/survey", JSON, answer_survey},
    {"/api/channel", JSON, answer_channel},
    {"/api/messages", JSON, answer_messages},
    {"/api/projections", JSON, answer_projections},
    {"/api/actors", JSON, answer_actors},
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

bsk_err route(const char *path, const question *asked, buffer *body, const char **type) {
    for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) {
        if (strcmp(path, answers[i].path) != 0) continue;
        *type = answers[i].type;
        return answers[i].write(asked, body);
    }
    if (strcmp(path, "/") == 0) path = "/index.html";
    for (const embedded_file *file = embedded_files; file->name; file++) {
        if (strcmp(path, file->name) != 0) continue;
        *type = type_of_file(path);
        return buffer_append(body, (bsk_bytes){file->data, file->size});
    }
    return bsk_fail(BSK_ENOTFOUND, "there is no such page");
}
