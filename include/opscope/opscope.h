/* The whole public interface of libopscope. */
#ifndef OPSCOPE_OPSCOPE_H
#define OPSCOPE_OPSCOPE_H

#include <opscope/analyse.h>
#include <opscope/answers.h>
#include <opscope/cluster.h>
#include <opscope/common.h>
#include <opscope/device.h>
#include <opscope/profile.h>
#include <opscope/record.h>
#include <opscope/ring.h>
#include <opscope/tables.h>

#endif
