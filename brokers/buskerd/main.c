/* buskerd is the service that hosts Spaces. src/service has all that it does. */
#include <busker/service.h>

int main(int argc, char **argv) {
    const bsk_service broker = {
        .size = sizeof broker,
        .name = "buskerd",
        .about = "Serves a message bus, Spaces and a directory of nodes.",
        .spaces = true,
    };
    return bsk_service_main(argc, argv, &broker);
}
