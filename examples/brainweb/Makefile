# How noise and bias affect tissue classification, and what each part of the model adds.
#   make -j -f examples/brainweb/Makefile                   on the built-in phantom
#   make -j -f examples/brainweb/Makefile BRAINWEB=folder   on downloads
# The folder needs a crisp model. A scan that it also holds under BrainWeb's name, such as
# t1_icbm_normal_1mm_pn3_rf20.rawb.gz, is used; the others are simulated. The plot needs matplotlib.
MVA ?= mva
PYTHON ?= python3
OUT ?= brainweb
NOISE ?= 1 3 5 7 9
BIAS ?= 0 20 40
SPACING ?= 1
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
export MVA_THREADS ?= 1

# Each method adds one thing to the one before.
METHODS := k-means em bias potts denoised
k-means := --model k-means
em := --model em
bias := --mrf 0 --no-denoise
potts := --no-denoise
denoised := --no-denoise
CELLS := $(foreach noise,$(NOISE),$(foreach bias,$(BIAS),pn$(noise)_rf$(bias)))

.PHONY: all
.DELETE_ON_ERROR:
.SECONDARY:

all: $(OUT)/dice.png

$(OUT)/dice.png: $(OUT)/dice.csv
	$(PYTHON) $(HERE)plot.py $< $@ $(METHODS)

$(OUT)/dice.csv: $(foreach cell,$(CELLS),$(METHODS:%=$(OUT)/$(cell)/%.score.mva.json))
	$(MVA) table $^ -o $@

ifdef BRAINWEB
MODEL := $(firstword $(wildcard $(BRAINWEB)/*crisp*.gz $(BRAINWEB)/*crisp*.mnc $(BRAINWEB)/*crisp*.rawb))
$(if $(MODEL),,$(error $(BRAINWEB) holds no crisp model, such as phantom_1.0mm_normal_crisp.rawb.gz))
ANATOMY := $(MODEL) --tissues brainweb --spacing $(SPACING)
$(OUT)/head.nii.gz: $(MODEL)
	$(MVA) resample $< --spacing $(SPACING) --interp labels -o $@
else
ANATOMY := $(OUT)/fractions.nii.gz
$(OUT)/head.nii.gz:
	$(MVA) phantom brain --spacing $(SPACING) -o $@ --fractions $(ANATOMY)
endif

$(OUT)/truth.nii.gz: $(OUT)/head.nii.gz
	$(MVA) calc "where(head <= 3, head, 0)" head=$< -o $@

download = $(and $(BRAINWEB),$(firstword $(wildcard $(BRAINWEB)/t1_icbm_normal_$(SPACING)mm_$*.*)))
percent = $(patsubst $(1)%,%,$(filter $(1)%,$(subst _, ,$*)))
$(OUT)/%/scan.nii.gz: $(OUT)/head.nii.gz
	$(MVA) $(if $(download),convert $(download),simulate mri $(ANATOMY) --noise-percent $(call percent,pn) --bias-percent $(call percent,rf)) -o $@

$(OUT)/%/clean.nii.gz: $(OUT)/%/scan.nii.gz
	$(MVA) denoise $< -o $@

define method
$(OUT)/%/$(1).nii.gz: $(OUT)/%/$(if $(filter denoised,$(1)),clean,scan).nii.gz $(OUT)/truth.nii.gz
	$(MVA) em-segment $$< --mask $(OUT)/truth.nii.gz --contrast t1 $($(1)) -o $$@
endef
$(foreach each,$(METHODS),$(eval $(call method,$(each))))

%.score.mva.json: %.nii.gz $(OUT)/truth.nii.gz
	$(MVA) compare $(OUT)/truth.nii.gz $< --report $@ > /dev/null
