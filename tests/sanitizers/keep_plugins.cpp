// Preloaded under LeakSanitizer, this keeps Open MPI's plug-ins loaded until the leaks are
// reported. Otherwise their frames have no names, and only a suppression of every malloc would
// match them.
extern "C" int dlclose(void* /*library*/) { return 0; }
