/* An actor that watches a descriptor and reads one byte each time it is ready. */
#ifndef SUPPORT_BYTE_READER_H
#define SUPPORT_BYTE_READER_H

#include "support/probe.h"

/* It sends `witness` each byte as a note. At the end it closes fd, sends -1 and stops. */
bsk_pid byte_reader_spawn(bsk_runtime *rt, int fd, bsk_pid witness);

#endif
