/* What every generated file starts with. It is read as C and as C++. */
#ifdef __cplusplus
extern "C" {
#endif

#define KEEP __attribute__((noinline))
#define TOUCH(bytes, size) (((volatile char *)(bytes))[0] = 1, ((volatile char *)(bytes))[(size) - 1] = 1)

typedef void step(long);
struct wide { long words[9]; };

extern volatile long sink, zero;
void raise_error(void);
/* The program's own, which return. */
void err(long), errx(long), verr(long), panic(long), quick_exit(long);

static KEEP __attribute__((unused)) void touch(volatile char *bytes, long size) { TOUCH(bytes, size); }
static KEEP __attribute__((unused)) void shallow(long n) { sink = n; }
#ifndef __cplusplus
static KEEP __attribute__((unused)) void exit(long n) { sink = n + 1; }
static KEEP __attribute__((unused)) void abort(long n) { sink = n + 2; }
static KEEP __attribute__((unused)) void longjmp(long n) { sink = n + 3; }
static KEEP __attribute__((unused)) void __assert_fail(long n) { sink = n + 4; }
#endif
