/* Puts a file into the program. */
#ifndef PARE_BASE_EMBED_H
#define PARE_BASE_EMBED_H

#define EMBED_QUOTED(path) #path

/* Defines `symbol` as the file's text. The build must make the source depend on that file. */
#define EMBED(symbol, path)                                                                        \
    __asm__(".pushsection .rodata\n" #symbol                                                       \
            ": .incbin " EMBED_QUOTED(path) "\n.byte 0\n.popsection");                             \
    extern const char(symbol)[] __attribute__((visibility("hidden")))

#endif
