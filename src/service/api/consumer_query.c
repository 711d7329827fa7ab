#include "consumer_query.h"

#include "base/options.h"
#include "program/place.h"

#include <stdlib.h>

bsk_err consumer_query_read(consumer_query *self, api_request *request, const option *own) {
    const option common[] = {
        {"address", .text = &self->address},
        {"from", .text = &self->from},
        {"match_key", .list = &self->match_keys},
        {"match_type", .list = &self->match_types},
        {"wait", .ms = &self->wait_ms, .zero = true, .forever = true},
        {0},
    };
    bsk_err err = api_read_query(request, (option_group[]){{NULL, common}, {NULL, own}, {0}});
    if (!err) err = bsk_address_check(self->address, true, &self->kind);
    if (err) return err;
    bsk_consumer_options *options = &self->options;
    options->size = sizeof *options;
    options->match_keys = (const char *const *)self->match_keys.items;
    options->match_key_count = self->match_keys.count;
    options->match_types = (const char *const *)self->match_types.items;
    options->match_type_count = self->match_types.count;
    if (self->from && self->kind != BSK_STREAM)
        return bsk_fail(BSK_EINVAL, "from is for streams, and %s is not one", self->address);
    if (self->from) err = parse_start("from", self->from, options);
    return err ? err : api_check_consume(request->server, &request->caller, self->address);
}

void consumer_query_free(consumer_query *self) {
    free(self->match_keys.items);
    free(self->match_types.items);
}
