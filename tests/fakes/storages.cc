#include "fakes/storages.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace csi_shim::test {
namespace {

std::vector<Storage> GuestStorages() {
  const auto mapped = [](const std::string& name, const std::string& table) {
    return Storage{
        .name = name,
        .connect = "dmsetup info $ID || dmsetup create $ID --table \"0 30000 " + table + "\"",
        .format = "mkfs.ext4 -q /dev/mapper/$ID",
        .mount = "mount -t ext4 /dev/mapper/$ID $1",
        .disconnect = "! dmsetup info $ID || dmsetup remove --deferred $ID",
        .needs_guest = true};
  };
  // The kernel's own SCSI target serves the loop device to this host.
  const std::string lun = R"(store=/sys/kernel/config/target/core/fileio_0/$ID
      port=/sys/kernel/config/target/loopback/naa.5$(echo $ID | md5sum | head -c 15)/tpgt_1
      sd() { ls /sys/class/scsi_device/$(cat $port/address):0/device/block; }
      )";
  return {
      mapped("device_mapper", "linear $DISK 0"),
      mapped("dm_crypt", "crypt aes-xts-plain64 $(seq -s '' 10 41) 0 $DISK 0"),
      {.name = "scsi",
       .connect = lun + R"(test ! -e $store || exit 0
          mkdir -p $store $port
          echo fd_dev_name=$DISK >$store/control; echo 1 >$store/enable
          echo naa.5000000000000000 >$port/nexus
          mkdir $port/lun/lun_0; ln -s $store $port/lun/lun_0/disk
          until test -b /dev/$(sd); do :; done)",
       .format = lun + "mkfs.ext4 -q /dev/$(sd)",
       .mount = lun + "mount -t ext4 /dev/$(sd) $1",
       .disconnect = lun + R"(test -e $store || exit 0
          rm $port/lun/lun_0/disk; rmdir $port/lun/lun_0 $port ${port%/*} $store)",
       .fail = lun + "echo offline >/sys/block/$(sd)/device/state",
       .needs_guest = true},
      {.name = "nfs",
       .disks = 0,
       .format = "mkdir /run/export/$ID",
       .mount =
           "mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/$ID $1",
       .fail = "busybox ip link set lo down",
       .recover = "busybox ip link set lo up",
       .needs_guest = true},
  };
}

std::vector<Storage> HostStorages() {
  return {
      {.name = "ext4", .format = "mkfs.ext4 -q $DISK", .mount = "mount -t ext4 $DISK $1"},
      {.name = "xfs",
       .mebibytes = 300,
       .format = "mkfs.xfs -q $DISK",
       .mount = "mount -t xfs $DISK $1"},
      {.name = "btrfs",
       .mebibytes = 128,
       .format = "mkfs.btrfs -q $DISK",
       .mount = "mount -t btrfs $DISK $1"},
      {.name = "btrfs_subvolume",
       .mebibytes = 128,
       .format = "mkfs.btrfs -q $DISK; mount $DISK $1; btrfs subvolume create $1/@; umount $1",
       .mount = "mount -t btrfs -o subvol=@ $DISK $1"},
      {.name = "btrfs_two_disks",
       .disks = 2,
       .mebibytes = 160,
       .format = "mkfs.btrfs -q -m single $DISK $DISK2",
       .mount = "mount -t btrfs -o device=$DISK2 $DISK $1"},
      {.name = "partition",
       .connect = "test -e ${DISK}p1 || addpart $DISK 1 2048 30000",
       .format = "mkfs.ext4 -q ${DISK}p1",
       .mount = "mount -t ext4 ${DISK}p1 $1"},
      {.name = "fuse",
       .disks = 0,
       .format = "mkdir $SHARE/$ID",
       .mount = "bindfs $SHARE/$ID $1",
       .fail = R"(unshare -m sh -ec 'cd /sys/fs/fuse; mount -t fusectl none connections
          echo 1 >connections/${0#*:}/abort' $(mountpoint -d $1))"},
      {.name = "tmpfs",
       .disks = 0,
       .mount = "mount -t tmpfs tmpfs $1; printf $HANDLE >$1/canary",
       .fail = "",
       .keeps_data = false},
      {.name = "directory",
       .disks = 0,
       .format = "mkdir $SHARE/$ID",
       .mount = "mount --bind --make-private $SHARE/$ID $1",
       .fail = "rm -r $SHARE/$ID"},
      {.name = "raw", .mount = "mount --bind $DISK $1", .is_raw = true},
      // Its device file is on no devtmpfs, as on a node that is itself a container.
      {.name = "raw_own_file",
       .mount = "f=$SHARE/${DISK##*/}; [ -e $f ] || cp -a $DISK $f; mount --bind $f $1",
       .is_raw = true},
  };
}

}  // namespace

std::vector<Storage> Storages() {
  std::vector<Storage> storages = HostStorages();
  if (std::getenv("CSI_SHIM_TEST_IN_GUEST") != nullptr)
    std::ranges::move(GuestStorages(), std::back_inserter(storages));
  return storages;
}

Storage StorageNamed(std::string_view name) {
  const std::vector<Storage> storages = Storages();
  return storages.at(std::ranges::find(storages, name, &Storage::name) - storages.begin());
}

}  // namespace csi_shim::test
