/* libuct.so.0 exists because clients' link lines name it. The transports are inside libucp. */
typedef int uct_exports_nothing_t;
