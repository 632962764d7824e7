CFLAGS += $(shell pkg-config --cflags pingpong)
LDLIBS += $(shell pkg-config --libs pingpong)

all: checked legacy_rc measured one_sided window
