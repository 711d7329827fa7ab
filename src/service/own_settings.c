#include "own_settings.h"

#include "base/options.h"

#include <ctype.h>
#include <string.h>

static bsk_err check(const bsk_service_setting *given, const option_group *groups) {
    const char *name = BSK_OR(given->name, "");
    if (!islower((unsigned char)*name) ||
        name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return bsk_fail(BSK_EINVAL,
                        "a setting's name is a lower-case letter, and then those, digits and "
                        "dashes, not '%s'",
                        name);
    if (options_find(groups, name))
        return bsk_fail(BSK_EINVAL, "there is a setting named '%s' already", name);
    if (!!given->text + !!given->path + !!given->flag + !!given->count + !!given->ms != 1)
        return bsk_fail(BSK_EINVAL,
                        "the setting '%s' needs exactly one of text, path, flag, count and ms",
                        name);
    return BSK_OK;
}

static const char *value_name(const bsk_service_setting *given) {
    if (given->text) return "TEXT";
    if (given->path) return "PATH";
    if (given->count) return "N";
    return given->ms ? "DURATION" : NULL;
}

bsk_err own_settings_add(const bsk_service_setting *const *list, const option_group *groups,
                         option rows[static MAX_OWN_SETTINGS + 1]) {
    for (size_t i = 0; list && list[i]; i++) {
        if (i == MAX_OWN_SETTINGS)
            return bsk_fail(BSK_EINVAL, "a service has at most %d settings of its own",
                            MAX_OWN_SETTINGS);
        bsk_service_setting given;
        bsk_err err = BSK_READ_OPTIONS(&given, list[i]);
        if (!err) err = check(&given, groups);
        if (err) return err;
        rows[i] = (option){.name = given.name,
                           .value = value_name(&given),
                           .help = given.help && *given.help ? given.help : " ",
                           .text = BSK_OR(given.text, given.path),
                           .flag = given.flag,
                           .count = given.count,
                           .ms = given.ms,
                           .path = given.path != NULL,
                           .zero = given.count != NULL};
    }
    return BSK_OK;
}
