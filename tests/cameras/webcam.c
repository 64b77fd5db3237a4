/* A stand-in for a V4L2 webcam, loaded with LD_PRELOAD. An ordinary file plays the device: its bytes are the
   frame in every buffer, and an empty file is a metadata node. $WEBCAM_FORMAT is the one format on offer.
   After $WEBCAM_FRAMES frames it falls silent until it is opened again. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUFFERS = 16, NATIVE_WIDTH = 64, NATIVE_HEIGHT = 48 };
static int sent;

static int refuse(int reason) {
    errno = reason;
    return -1;
}

static int next_frame(int device, struct v4l2_buffer *buffer) {
    static int asked;
    int blocking = !(fcntl(device, F_GETFL) & O_NONBLOCK);
    if (sent >= atoi(getenv("WEBCAM_FRAMES"))) return blocking ? pause() : refuse(EAGAIN);
    if (!blocking && asked++ % 2) return refuse(EAGAIN);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    buffer->timestamp = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    buffer->index = sent++ % BUFFERS;
    buffer->bytesused = lseek(device, 0, SEEK_END);
    return 0;
}

int ioctl(int device, unsigned long request, void *argument) {
    if (_IOC_TYPE(request) != 'V')
        return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(device, request, argument);
    struct v4l2_capability *abilities = argument;
    struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
    struct v4l2_buffer *buffer = argument;
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        abilities->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING | V4L2_CAP_DEVICE_CAPS;
        abilities->device_caps = lseek(device, 0, SEEK_END) ? V4L2_CAP_VIDEO_CAPTURE : V4L2_CAP_META_CAPTURE;
        return 0;
    case VIDIOC_G_FMT:
        format->width = NATIVE_WIDTH, format->height = NATIVE_HEIGHT;
        /* fall through */
    case VIDIOC_S_FMT:
        memcpy(&format->pixelformat, getenv("WEBCAM_FORMAT"), 4);
        format->field = V4L2_FIELD_NONE;
        return 0;
    case VIDIOC_G_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
        return 0;
    case VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
        return sent = 0;
    case VIDIOC_QUERYBUF:
        buffer->length = lseek(device, 0, SEEK_END), buffer->m.offset = 0;
        return 0;
    case VIDIOC_DQBUF:
        return next_frame(device, buffer);
    case VIDIOC_G_STD:
        return refuse(ENOTTY);
    default:
        return 0;
    }
}
