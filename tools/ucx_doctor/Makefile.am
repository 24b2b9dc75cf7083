# Included by the top Makefile.am. The tool is installed as data, so the build needs no Python.
doctordir = $(pkgdatadir)/ucx_doctor
dist_doctor_DATA = \
	tools/ucx_doctor/__init__.py tools/ucx_doctor/cli.py tools/ucx_doctor/dump.py \
	tools/ucx_doctor/dump_checks.py tools/ucx_doctor/group_checks.py \
	tools/ucx_doctor/groups.py tools/ucx_doctor/hangs.py tools/ucx_doctor/headway.py \
	tools/ucx_doctor/job.py tools/ucx_doctor/ledger.py tools/ucx_doctor/live.py \
	tools/ucx_doctor/looks.py tools/ucx_doctor/members.py tools/ucx_doctor/perfetto.py \
	tools/ucx_doctor/process_checks.py tools/ucx_doctor/procfs.py \
	tools/ucx_doctor/prometheus.py tools/ucx_doctor/reader.py \
	tools/ucx_doctor/server_checks.py tools/ucx_doctor/tags.py tools/ucx_doctor/text.py \
	tools/ucx_doctor/verdicts.py tools/ucx_doctor/wait_checks.py tools/ucx_doctor/waits.py \
	tools/ucx_doctor/words.py

bin_SCRIPTS = ucx_doctor
CLEANFILES += ucx_doctor
EXTRA_DIST += tools/ucx_doctor/ucx_doctor.in

ucx_doctor: tools/ucx_doctor/ucx_doctor.in Makefile
	$(AM_V_GEN)sed 's|@pkgdatadir[@]|$(pkgdatadir)|' $(srcdir)/tools/ucx_doctor/ucx_doctor.in >$@
